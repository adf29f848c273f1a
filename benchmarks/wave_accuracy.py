"""The field's error over all 256 sources, against the reference solver."""

import torch
from common import report
from wave_cases import RING, cases, parse, reference

import selfcompose
from selfcompose.cli.tuning import keep_freed_memory
from selfcompose.core.metrics import relative_errors
from selfcompose.ultrasound.model import Medium

if __name__ == "__main__":
    keep_freed_memory()
    network = selfcompose.load("usct").network
    for label, acoustics in cases(parse(__doc__, [300, 400, 500])):
        exact, points = reference(acoustics), acoustics.indices(RING)
        media = {
            "default": Medium(network, acoustics),
            "depth 2": Medium(network, acoustics, depth=2),
        }
        found, tissue = {name: [] for name in media}, (..., *exact.scatterer.slices)
        depths = set()
        for batch in points.reshape(8, -1, 2):
            truth = torch.cat(
                [exact.solve(part).field() for part in batch.reshape(2, -1, 2)]
            ).cfloat()
            for name, medium in media.items():
                medium.expect(len(points))
                solution = medium.solve(batch)
                fields = solution.field()
                found[name].append(
                    torch.stack(
                        [
                            relative_errors(fields, truth),
                            relative_errors(fields[tissue], truth[tissue]),
                        ]
                    )
                )
                depths |= {solution.depth} if name == "default" else set()
        for name, rows in found.items():
            whole, inside = torch.cat(rows, dim=1)
            report(
                **label,
                setting=name,
                depths=sorted(depths) if name == "default" else [2],
                rrmse=whole.mean().item(),
                worst=whole.max().item(),
                rrmse_in_box=inside.mean().item(),
                worst_in_box=inside.max().item(),
            )
