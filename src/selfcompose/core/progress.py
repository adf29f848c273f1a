"""How long jobs report their progress."""

from collections.abc import Callable

type Progress = Callable[[float, str], None]
"""Called with the share done, from 0 to 1, and a short status."""


def silent(fraction: float, status: str) -> None:
    """Report nothing."""
