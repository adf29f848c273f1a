"""`solve` on random media with pockets, against an elimination that is exact at any contrast.

A case misses if the relative L2 error in any pocket, wall or the rest exceeds its tolerance. The
cases mix 2D and 3D, both means, and tolerances from 1e-1 to 1e-10.
"""

import sys
from pathlib import Path
from statistics import median

from common import report

import selfcompose

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from darcy.pockets import random_case, worst_error

CASES, FIRST_SEED = 200, 10_000
DECADES = [(0.5, 2), (2, 6), (6, 10), (10, 16), (16, 40)]
"""Ranges of the barriers' contrast."""

if __name__ == "__main__":
    for decades in DECADES:
        shares, depths = [], []
        for seed in range(FIRST_SEED, FIRST_SEED + CASES):
            case = random_case(seed, decades)
            try:
                error, depth = worst_error(case)
            except selfcompose.ConvergenceError:
                continue
            shares.append(error / case.tolerance)
            depths.append(depth)
        report(
            decades=decades,
            cases=CASES,
            failed_openly=CASES - len(shares),
            missed=sum(bool(share > 1) for share in shares),
            worst_error_over_tolerance=max(shares),
            median_depth=median(depths),
        )
