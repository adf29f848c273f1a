"""Share work among the cores, in threads. It pays for work that releases the interpreter's lock.

The number of cores to use is torch's number of threads, so that one setting governs both. Nothing
here changes that setting for any of the caller's threads, or loads torch to ask for it.
"""

import os
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager
from functools import cache
from typing import Any

_MOST_HELPERS = 1024
"""A bound that is never reached, so that no caller waits for another's helpers. Threads start only
when they are needed."""

_this_thread = threading.local()


def core_count() -> int:
    """The cores that the calling thread may use. Inside `in_parallel` that is one."""
    if getattr(_this_thread, "has_one_core", False):
        return 1
    if torch := sys.modules.get("torch"):
        return int(torch.get_num_threads())
    # This is the setting that torch would start from.
    setting = os.environ.get("OMP_NUM_THREADS", "")
    return (int(setting) if setting.isdecimal() else 0) or os.process_cpu_count() or 1


@cache
def helpers() -> ThreadPoolExecutor:
    """Threads that stay between calls, since starting one takes as long as a short job."""
    return ThreadPoolExecutor(_MOST_HELPERS)


if hasattr(os, "register_at_fork"):
    # A forked process has none of its parent's threads.
    os.register_at_fork(after_in_child=helpers.cache_clear)


def in_parallel[Item, Result](
    function: Callable[[Item], Result], items: Sequence[Item]
) -> list[Result]:
    """`function` of each item, for calls of about equal length. A lone call keeps all the cores."""
    count = min(len(items), core_count())
    if count < 2:
        return [function(item) for item in items]

    def run(share: int) -> list[Result]:
        rows = range(share * len(items) // count, (share + 1) * len(items) // count)
        _this_thread.has_one_core = True
        try:
            return [function(items[row]) for row in rows]
        finally:
            _this_thread.has_one_core = False

    others = [helpers().submit(run, share) for share in range(1, count)]
    try:
        return run(0) + [result for other in others for result in other.result()]
    except Exception:
        wait(others)
        raise


@contextmanager
def side_by_side(most: int) -> Iterator[Callable[..., Iterator[Any]]]:
    """Yield a `map` that runs up to `most` long torch jobs at once, each on its share of the cores.

    Whole jobs side by side keep the cores busier than torch does by splitting each operation.
    Leaving the block drops the jobs that have not begun.
    """
    cores = core_count()
    count = min(cores, most)
    if count < 2:
        yield map
        return
    pool = ThreadPoolExecutor(count, initializer=_limit_this_thread, initargs=(cores // count,))
    try:
        yield pool.map
    finally:
        pool.shutdown(cancel_futures=True)


def _limit_this_thread(cores: int) -> None:
    """OpenMP keeps a count for each thread, whereas `torch.set_num_threads` would affect all."""
    import torch

    # torch gives a thread its count on first use, which would otherwise undo the limit.
    torch.get_num_threads()
    _openmp().limit(limits=cores)


@cache
def _openmp() -> Any:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="openmp")
