"""Every feature, through the command line and through Python, on a small and a large input.

Python's time is that of a second call, with the allocator set as the command line sets it. The
command line's time includes start-up. `ratio` is the peer's time over Python's, so more is better.
Where there is no peer, `over_bound` is Python's time over that of a bound, so less is better. The
usual bound is the time inside torch's convolutions, products, factorisations and FFTs on one core,
over the number of cores. `two_cores` is the gain over one core.
"""

import argparse
import os
import re
import shutil
import subprocess
import sys
from collections.abc import Callable
from contextlib import chdir
from functools import partial
from tempfile import TemporaryDirectory

import torch
from common import WORK, isolated, report, timed
from feature_cases import Case, cases, prepare

from selfcompose.cli.tuning import keep_freed_memory

KERNELS = re.compile(r"aten::.*(conv|mm|_fft_|linalg_|triangular)")
COMMAND_LINE = """
import atexit, sys
from selfcompose.cli import main
atexit.register(lambda: print(open("/proc/self/status").read(), file=sys.stderr))
main()
"""


def fresh(job: Callable[[], object]) -> float:
    shutil.rmtree("out", ignore_errors=True)
    return timed(job)[0]


def through_command_line(command: str, **variables: str) -> dict[str, float]:
    shutil.rmtree("out", ignore_errors=True)
    call = [sys.executable, "-c", COMMAND_LINE, *command.split()]
    run = partial(subprocess.run, capture_output=True, text=True, check=True)
    seconds, done = timed(partial(run, call, env=os.environ | variables))
    return {"cli": seconds, "megabytes": int(re.search(r"VmHWM:\s*(\d+)", done.stderr)[1]) / 1024}


def kernel_seconds(job: Callable[[], object]) -> float:
    """Measured on one core, and shared out perfectly over all."""
    cores = torch.get_num_threads()
    torch.set_num_threads(1)
    with torch.profiler.profile() as profile:
        fresh(job)
    # The raw events, since building their tree takes longer than the job.
    events = profile.profiler.kineto_results.events()
    spans = sorted((e.start_ns(), e.end_ns()) for e in events if KERNELS.match(e.name()))
    total = reached = 0
    for start, end in spans:
        total, reached = total + max(0, end - max(start, reached)), max(reached, end)
    return total / 1e9 / cores


def through_python(name: str, one_core: bool) -> dict[str, float]:
    keep_freed_memory()
    case: Case = cases()[name]
    if one_core:
        os.sched_setaffinity(0, {0})
        torch.set_num_threads(1)
    first = fresh(case.call)
    seconds = min(fresh(case.call) for _ in range(1 if first > 2 else 3))
    found = {"first_call": first, "python": seconds}
    if one_core:
        return found
    if case.peer:
        return found | {"ratio": case.peer() / seconds}
    bound = case.bound() if case.bound else kernel_seconds(case.call)
    return found | {"over_bound": seconds / bound}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("only", nargs="*", help="the beginnings of the cases to run")
    only = tuple(parser.parse_args().only) or ""
    (WORK / "features").mkdir(parents=True, exist_ok=True)
    sys.path[0] = os.path.realpath(sys.path[0])
    with chdir(WORK / "features"):
        isolated(prepare)
        for command in ("--help", "inspect pairs-large.h5", "inspect map-large.npy"):
            report(case=command, cli=min(through_command_line(command)["cli"] for _ in range(3)))
        for name in ("solve, small", "simulate, small"):
            with TemporaryDirectory() as empty:
                found = through_command_line(cases()[name].command, NUMBA_CACHE_DIR=empty)
            report(case=f"{name}, first run after installing", cli=found["cli"])
        for name, case in cases().items():
            if name.startswith(only):
                found = isolated(through_python, name, False)
                if case.on_one_core_too:
                    alone = isolated(through_python, name, True)["python"]
                    found["two_cores"] = alone / found["python"]
                report(
                    case=name, **found, **through_command_line(case.command) if case.command else {}
                )
