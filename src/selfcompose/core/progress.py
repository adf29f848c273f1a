"""How long jobs report their progress."""

from collections.abc import Callable

Progress = Callable[[float, str], None]
"""Called with the fraction done and a short status."""


def silent(fraction: float, status: str) -> None:
    """Report nothing."""
