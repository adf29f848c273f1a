"""Share compiled loops among the cores.

`in_shares` splits one long loop. That does not do for a multigrid cycle, which is hundreds of
short loops, each of which needs the one before: waking a thread for each takes longer than the
loop. So a cycle is written down as a *plan*, a table of tasks. Every thread runs the same compiled
function, which takes the next free task from the table until none is left.

No thread waits for another to start, so a busy machine costs little. And since the tasks are the
same for any number of threads, so is the result.
"""

import os
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np
from numba import types
from numba.extending import intrinsic
from numpy.typing import NDArray

from selfcompose.core.compiled import kernel
from selfcompose.core.threads import core_count, helpers, in_parallel

_LEAST_SHARE = 2**17
"""Nodes in one thread's share of a loop. A loop over so many takes a tenth of a millisecond or
more, which is about what waking the thread takes."""

_MOST_THREADS = 8
"""These loops wait for memory, so more threads than this are not expected to help. It is a
judgement; only two have been measured."""

_PATIENT_LOOKS = 20_000
"""A thread that has looked this often for a task to end, which takes about a tenth of a
millisecond, offers its core to other threads. The one that it waits for may have lost its own."""

_CAN_GIVE_WAY = os.name == "posix"
_give_way = types.ExternalFunction("sched_yield", types.int32())

_FOLLOWS = -1
"""In a plan's first column, a task that goes to the thread which did the task before it."""

_TAKEN, _DONE = 0, 8
"""Places of the two counters. They lie in different cache lines."""


def in_shares(loop: Callable[..., Any], size: int, *arguments: Any) -> list[Any]:
    """Call `loop(first, stop, *arguments)` on parts of `range(size)`, and list the results."""
    count = 1 if size < 2 * _LEAST_SHARE else min(size // _LEAST_SHARE, _MOST_THREADS, core_count())
    if count == 1:
        return [loop(0, size, *arguments)]
    return in_parallel(
        lambda share: loop(share * size // count, (share + 1) * size // count, *arguments),
        range(count),
    )


class Stage(NamedTuple):
    """A loop that may start once all the stages before it are done."""

    kind: int
    """Tells the compiled function which loop to run."""
    level: int
    first: int
    stop: int
    is_serial: bool = False
    """Whether one thread must run the whole range, in order."""


class Plan(NamedTuple):
    tasks: NDArray[np.int64]
    """Each row holds the number of tasks that must be done first, and then a stage's kind and
    level and a part of its range. The last row only marks the end."""
    threads: int
    """The most that can be kept busy."""

    @classmethod
    def of(cls, stages: Iterable[Stage], task_size: int) -> Plan:
        """Cut each stage into tasks of at most `task_size` nodes."""
        kinds, levels, firsts, stops, is_serial = np.array(list(stages)).T
        parts = np.where(is_serial, 1, np.maximum(-((firsts - stops) // task_size), 1))
        # Short stages in a row stay with one thread, whose cache holds their values.
        follows = (parts == 1) & (np.append(0, parts[:-1]) == 1)
        counts = np.cumsum([0, *np.where(follows, 0, parts)])
        stage = np.repeat(np.arange(len(parts)), parts)
        part = np.arange(len(stage)) - (np.cumsum(parts) - parts)[stage]
        ends = firsts[stage] + (stops - firsts)[stage] * [part, part + 1] // parts[stage]
        columns = (
            np.where(follows, _FOLLOWS, counts[:-1])[stage],
            kinds[stage],
            levels[stage],
            *ends,
        )
        tasks = np.vstack([np.column_stack(columns), [counts[-1], -1, 0, 0, 0]])
        return cls(tasks, min(max(parts.max() // 2, 1), _MOST_THREADS))

    def run(self, worker: Callable[..., None], *arguments: Any) -> None:
        """Call `worker(tasks, counters, *arguments)` in each thread. It loops over `next_task`."""
        counters = np.zeros(_DONE + 1, np.int64)
        for _ in range(min(self.threads, core_count()) - 1 if self.threads > 1 else 0):
            helpers().submit(worker, self.tasks, counters, *arguments)
        worker(self.tasks, counters, *arguments)


@kernel
def next_task(tasks: NDArray[np.int64], counters: NDArray[np.int64], finished: int) -> int:
    """The row of this thread's next task, once it may start, or -1 once all tasks are done.

    Args:
        tasks: Those of a `Plan`.
        counters: Shared by the threads.
        finished: The row of the task that this thread has just done, or at first -1.
    """
    if finished >= 0:
        if tasks[finished + 1, 0] == _FOLLOWS:
            return finished + 1
        _add(counters, _DONE, 1)
    end = len(tasks) - 1
    task = min(_add(counters, _TAKEN, 1), end)
    while tasks[task, 0] == _FOLLOWS:
        task = min(_add(counters, _TAKEN, 1), end)
    looks = 0
    while _add(counters, _DONE, 0) < tasks[task, 0]:
        looks += 1
        if _CAN_GIVE_WAY and looks > _PATIENT_LOOKS:
            _give_way()
    return task if task < end else -1


def _compile_add(typing_context: Any, counters: Any, place: Any, amount: Any) -> Any:
    """Add to a counter atomically, and return its old value. numba offers that only on a GPU."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        array = context.make_array(signature.args[0])(context, builder, arguments[0])
        pointer = builder.gep(array.data, [arguments[1]])
        return builder.atomic_rmw("add", pointer, arguments[2], "seq_cst")

    return types.int64(counters, types.int64, types.int64), generate


_add: Any = intrinsic(_compile_add)
