"""Settings of the whole process. Only the command line changes them, since it owns its process."""

import atexit
import ctypes
import gc
import io
import os
import platform
import sys

_IDLE_THREADS = {"GOMP_SPINCOUNT": "3000", "KMP_BLOCKTIME": "0", "OPENBLAS_THREAD_TIMEOUT": "4"}
"""How long an idle thread of GNU OpenMP, LLVM's OpenMP and OpenBLAS spins before it sleeps.

By default that is milliseconds. Beside another busy process, a spinning thread holds the very core
that the thread it waits for needs, and a command then takes tens of times as long.
"""

_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4
"""Parameters of `mallopt`, from glibc's malloc.h."""


def tune_process() -> None:
    """Call this before torch or NumPy is imported, since they read the environment once."""
    if "OMP_WAIT_POLICY" not in os.environ:
        for name, value in _IDLE_THREADS.items():
            os.environ.setdefault(name, value)
    # A stream in an encoding like Windows' cp1252 cannot take every letter of a key or a unit.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    # Collecting among torch's objects, on the way in and out, would take a third of a second.
    gc.set_threshold(200_000)
    atexit.register(_skip_last_collection)


def keep_freed_memory(keep: bool = True) -> None:
    """Make glibc reuse large freed blocks.

    By default it returns them to the system, and every step then pays the page faults again.
    """
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        # The second values are glibc's defaults.
        libc.mallopt(_M_MMAP_MAX, 0 if keep else 65536)
        libc.mallopt(_M_TRIM_THRESHOLD, 2**31 - 1 if keep else 128 * 1024)


def _skip_last_collection() -> None:
    # Triton, which torch's optimisers import, would report its uncollected objects as leaks.
    if "triton" not in sys.modules:
        gc.freeze()
