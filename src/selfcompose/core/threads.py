"""Share work among the cores, in threads. It pays for work that releases the interpreter's lock.

The number of cores to use is torch's number of threads, so that one setting governs both. Nothing
here changes that setting for any of the caller's threads.
"""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from typing import Any

import torch
from threadpoolctl import ThreadpoolController


def in_parallel[Item, Result](
    function: Callable[[Item], Result], items: Sequence[Item]
) -> list[Result]:
    """`function` of each item, for short calls of equal length that each use one core."""
    count = min(len(items), torch.get_num_threads())
    if count < 2:
        return [function(item) for item in items]

    def run(share: int) -> list[Result]:
        rows = range(share * len(items) // count, (share + 1) * len(items) // count)
        return [function(items[row]) for row in rows]

    with ThreadPoolExecutor(count - 1) as pool:
        others = pool.map(run, range(1, count))
        return run(0) + [result for share in others for result in share]


@contextmanager
def side_by_side(most: int) -> Iterator[Callable[..., Iterator[Any]]]:
    """Yield a `map` that runs up to `most` long torch jobs at once, each on its share of the cores.

    Whole jobs side by side keep the cores busier than torch does by splitting each operation.
    Leaving the block drops the jobs that have not begun.
    """
    cores = torch.get_num_threads()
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
    # torch gives a thread its count on first use, which would otherwise undo the limit.
    torch.get_num_threads()
    _openmp().limit(limits=cores)


@cache
def _openmp() -> Any:
    return ThreadpoolController().select(user_api="openmp")
