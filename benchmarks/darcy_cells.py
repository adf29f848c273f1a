"""`solve` on cells against a direct solution, on seeded random problems.

They mix 2D and 3D, contrasts to 1e12, cells up to 100 times as long as wide, pockets, inactive
cells, every kind of side, wells, and tolerances from 1e-2 to 1e-9. A problem is missed if the solve
succeeds, but the error in any region, or the imbalance of any cell, exceeds its tolerance.
"""

import argparse
import sys
from pathlib import Path

import numpy as np
from common import report

import selfcompose

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from darcy.porous import errors, random_problem

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--problems", type=int, default=2000)
    parser.add_argument("--first-seed", type=int, default=200_000)
    options = parser.parse_args()
    shares, depths = [], []
    for seed in range(options.first_seed, options.first_seed + options.problems):
        problem = random_problem(seed)
        try:
            solved = problem.solve()
        except selfcompose.SelfComposeError as error:
            report(seed=seed, failed=str(error))
            continue
        shares.append(np.divide(errors(problem, solved), problem.tolerance))
        depths.append(solved.depth)
        if not shares[-1].max() <= 1:
            report(seed=seed, missed_by=shares[-1].tolist())
    names = ("error", "imbalance", "breach_of_darcys_law")
    report(
        problems=options.problems,
        failed_openly=options.problems - len(shares),
        missed=int(np.sum(~(np.max(shares, axis=1) <= 1))),
        worst_over_tolerance=dict(zip(names, np.max(shares, axis=0).tolist(), strict=True)),
        median_depth=np.median(depths),
        greatest_depth=max(depths),
    )
