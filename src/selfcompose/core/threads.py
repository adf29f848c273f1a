"""Share work that releases the interpreter's lock among the cores."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any

import torch


def in_parallel[Item, Result](
    function: Callable[[Item], Result], items: Sequence[Item]
) -> list[Result]:
    """Uses as many threads as torch does, so that one setting governs both."""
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
    """Yields a `map` for long jobs, which share torch's cores. Leaving drops those not begun.

    Whole jobs side by side keep the cores busier than the parts of each operation do.
    """
    cores = torch.get_num_threads()
    count = min(cores, most)
    if count < 2:
        yield map
        return
    pool = ThreadPoolExecutor(count, initializer=torch.set_num_threads, initargs=(cores // count,))
    try:
        yield pool.map
    finally:
        pool.shutdown(cancel_futures=True)
        torch.set_num_threads(cores)
