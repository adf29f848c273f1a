"""Calibrate a trained model's error bounds on held-out samples.

This is split conformal prediction (Papadopoulos et al., 2002). The error over the change is found
for each held-out sample, and a high quantile of those ratios scales the change into a bound.
"""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from math import ceil

import torch
from torch import Tensor

from selfcompose.core.errors import ConvergenceError
from selfcompose.core.progress import silent
from selfcompose.operators.batches import map_batches
from selfcompose.operators.data.samples import Item, Samples
from selfcompose.operators.forecasts import Forecasts
from selfcompose.operators.operator import Operator
from selfcompose.operators.settling import Calibration

COVERAGE = 0.9
"""The least share of new samples, of the same kind as the held-out ones, within their bound."""
_LEAST_SCALE = 1e-6
"""Keeps the growth of a bound defined where a rollout is exact."""
_WORTH_GOING_ON = 0.98
"""Samples may pass the trained depths only if that lowers the held-out error by this factor."""


def calibrated(model: Operator, samples: Samples, rows: Sequence[int]) -> Calibration | None:
    """None if no held-out sample has a relative error, since all their targets are zero."""
    scales, deepest = dict[int, float](), None
    for depths in model.served:
        changes, errors = _changes_and_errors(model, depths, samples, rows)
        ratios = errors.mean(dim=1) / changes.mean(dim=1)
        is_known = ratios.isfinite().all(dim=1)
        if not is_known.any():
            return None
        scales |= dict(zip(depths, _conformal(ratios[is_known]), strict=True))
        if depths[-1] == model.depth and model.settling(model.depth).has_changes:
            deepest = changes[is_known, :, -1].median().item(), errors[is_known, :, -1], is_known
    plain = Calibration(scales=scales)
    if deepest is None:
        return plain
    change, before, is_known = deepest
    going_on = Calibration(scales=scales, settled_change=change)
    after = _errors_beyond(model, going_on, samples, rows)[is_known]
    return going_on if after.mean() < _WORTH_GOING_ON * before.mean() else plain


def step_scales(model: Operator, forecasts: Forecasts) -> list[float]:
    """For a model whose single steps are calibrated. They end where a rollout blows up."""
    settling = model.settling(model.depth)

    def measure(items: list[Item], batch: list[Tensor]) -> Tensor:
        ratios, state = [], model.codec.coefficient(batch).values
        with suppress(ConvergenceError):
            for step, answer in enumerate(model.answers(state, forecasts.steps), start=1):
                truth = forecasts.truth(items, step, model.device)
                ratios.append(settling.relative(answer.solution - truth, truth) / answer.bound)
        return torch.stack(ratios, dim=1) if ratios else state.new_empty(len(state), 0)

    found = map_batches(measure, model, forecasts.starts, range(len(forecasts.starts)), silent)
    steps = min(ratios.shape[1] for ratios in found)
    ratios = torch.cat([ratios[:, :steps] for ratios in found])
    ratios = ratios[ratios.isfinite().all(dim=1)]
    return _conformal(ratios.clamp(min=_LEAST_SCALE)) if ratios.numel() else []


def _conformal(ratios: Tensor) -> list[float]:
    """The quantile of each column that a new row stays within, with the chance `COVERAGE`."""
    return ratios.kthvalue(min(ceil((len(ratios) + 1) * COVERAGE), len(ratios)), 0)[0].tolist()


def _changes_and_errors(
    model: Operator, depths: Sequence[int], samples: Samples, rows: Sequence[int]
) -> tuple[Tensor, ...]:
    """Each is shaped (sample, source, depth)."""
    settling, network = model.settling(depths[0]), model.network(depths[0])

    def measure(items: list[Item], batch: list[Tensor]) -> Tensor:
        coefficient, source, target = model.codec.pairs(batch)
        solutions = network.prepare(coefficient).at_depths(source, depths)
        at = dict(zip(depths, solutions, strict=True))
        changes = [settling.change(u, at[settling.neighbour(depth)]) for depth, u in at.items()]
        errors = [settling.relative(u - target, target) for u in at.values()]
        return torch.stack([torch.stack(found, dim=1) for found in (changes, errors)], dim=2)

    found = torch.cat(map_batches(measure, model, samples, rows, silent))
    return found.unflatten(0, (len(rows), -1)).unbind(dim=3)


def _errors_beyond(
    model: Operator, calibration: Calibration, samples: Samples, rows: Sequence[int]
) -> Tensor:
    """Shaped (sample, source), when the samples may go to four times the trained depth."""
    settling = replace(model.settling(model.depth), calibration=calibration)

    def measure(items: list[Item], batch: list[Tensor]) -> Tensor:
        coefficient, source, target = model.codec.pairs(batch)
        medium = model.network(model.depth).prepare(coefficient)
        solution = settling.beyond(medium, source, 4 * model.depth).solution
        return settling.relative(solution - target, target)

    return torch.cat(map_batches(measure, model, samples, rows, silent)).view(len(rows), -1)
