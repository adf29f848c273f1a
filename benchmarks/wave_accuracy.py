"""The field's error over all 256 sources, against the reference solver."""

from itertools import islice

import torch
from common import report
from wave_cases import RING, cases, parse, reference_fields

import selfcompose
from selfcompose.cli.tuning import keep_freed_memory
from selfcompose.core.metrics import relative_errors
from selfcompose.ultrasound.solver import WaveSolver

if __name__ == "__main__":
    keep_freed_memory()
    sweeps = selfcompose.load("usct").sweeps
    for label, acoustics in cases(parse(__doc__, [300, 400, 500])):
        exact, points = reference_fields(acoustics, RING), acoustics.indices(RING)
        solvers = {
            "default": WaveSolver(acoustics, sweeps),
            "depth 2": WaveSolver(acoustics, sweeps, depth=2),
        }
        found, depths = {name: [] for name in solvers}, {name: set() for name in solvers}
        tissue = (..., *solvers["default"].scatterer.slices)
        for batch in zip(*(solver.solve(points) for solver in solvers.values()), strict=True):
            answers = [solution.field() for solution in batch]
            truth = torch.stack(list(islice(exact, len(answers[0])))).cfloat()
            for name, solution, fields in zip(solvers, batch, answers, strict=True):
                in_box = relative_errors(fields[tissue], truth[tissue])
                found[name].append(torch.stack([relative_errors(fields, truth), in_box]))
                depths[name].add(solution.depth)
        for name, rows in found.items():
            whole, inside = torch.cat(rows, dim=1)
            report(
                **label,
                setting=name,
                depths=sorted(depths[name]),
                rrmse=whole.mean().item(),
                worst=whole.max().item(),
                rrmse_in_box=inside.mean().item(),
                worst_in_box=inside.max().item(),
            )
