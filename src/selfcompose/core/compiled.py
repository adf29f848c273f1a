"""Loops that numba compiles."""

from collections.abc import Callable
from typing import Any

import numba


def kernel(function: Callable[..., Any]) -> Any:
    """Compile on first use, into code that releases the interpreter's lock.

    The code is kept on disk for later runs, unless there is no folder that can be written to.
    Sums may be reordered, so that they can be vectorised, and all values must be finite.
    """
    return _compiled(function, fastmath=True)


def exact_kernel(function: Callable[..., Any]) -> Any:
    """Like `kernel`, but the arithmetic is done just as it is written, infinities included."""
    return _compiled(function, fastmath=False)


def _compiled(function: Callable[..., Any], fastmath: bool) -> Any:
    options: dict[str, Any] = {"nogil": True, "fastmath": fastmath, "error_model": "numpy"}
    # No kernel is passed to another as a value, so none needs the wrapper for that.
    options["no_cfunc_wrapper"] = True
    try:
        return numba.njit(cache=True, **options)(function)
    except RuntimeError:
        return numba.njit(**options)(function)
