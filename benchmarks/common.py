"""What the benchmarks share: generated data, isolation, timing and reporting."""

import json
import multiprocessing
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import selfcompose

WORK = Path(__file__).parent / "work"
TRAINING_SEED, TEST_SEED = 0, 1


def dataset(name: str, resolution: int, samples: int, seed: int, suffix: str = ".h5") -> Path:
    path = WORK / f"{name}-{resolution}-{samples}-{seed}{suffix}"
    if not path.exists():
        selfcompose.generate(name, path, samples, resolution=resolution, seed=seed)
    return path


def isolated[T](function: Callable[..., T], *arguments: Any) -> T:
    """Run in a fresh process, so that no contender inherits another's allocator or memory."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def timed[T](function: Callable[[], T], repeats: int = 1) -> tuple[float, T]:
    """The least time of `repeats` calls, and the last result."""
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        result = function()
        times.append(time.perf_counter() - start)
    return min(times), result


def peak_megabytes() -> float:
    """On Linux. The peak that getrusage reports would include the parent process's."""
    status = Path("/proc/self/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) / 1024


def report(**row: Any) -> None:
    """One line of JSON, with four significant digits."""
    rounded = json.loads(json.dumps(row), parse_float=lambda text: float(f"{float(text):.4g}"))
    print(json.dumps(rounded), flush=True)
