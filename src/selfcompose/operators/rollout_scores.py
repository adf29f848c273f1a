"""How a model's rollouts compare with true trajectories."""

from dataclasses import replace
from itertools import takewhile

import torch
from torch import Tensor

from selfcompose.core.errors import InputError, keyword
from selfcompose.core.metrics import zero_filled
from selfcompose.core.progress import Progress, silent
from selfcompose.operators.batches import map_batches
from selfcompose.operators.codec import Codec
from selfcompose.operators.data.samples import Item
from selfcompose.operators.data.trajectories import Trajectories
from selfcompose.operators.data.windows import Windows
from selfcompose.operators.forecasts import Forecasts
from selfcompose.operators.operator import Operator
from selfcompose.operators.rollout import require_steps
from selfcompose.operators.scores import Scores, error_norms, scores_of

_CORRELATED = 0.8
"""The customary correlation down to which a chaotic rollout counts as following the truth."""


def from_the_start(codec: Codec, series: Trajectories, steps: int | None) -> Forecasts:
    """From each trajectory's first frames, by default for as long as the shortest goes on."""
    most = min(map(len, series.members)) - codec.layout.history
    require_steps(most if steps is None else steps)
    if steps is not None and steps > most:
        raise InputError(
            f"{keyword('steps', steps)} passes the end of the shortest trajectory, which has "
            f"{most} frames after its history"
        )
    return Forecasts.of(codec, Windows.at_starts(series), steps or most)


def score_rollouts(
    model: Operator,
    forecasts: Forecasts,
    depth: int | None = None,
    progress: Progress = silent,
) -> Scores:
    """Errors are over all steps at once. A rollout that stops being finite is an error."""
    codec, has_spectrum = model.codec, model.layout.region is None

    def measure(items: list[Item], batch: list[Tensor]) -> tuple[Tensor, ...]:
        state = codec.coefficient(batch)
        last = codec.on_grid_of(state.values[:, codec.last_frame], state)
        norms, likeness, bounds, depths, power = [], [], [], [], torch.zeros(())
        answers = model.answers(state.values, forecasts.steps, depth, extrapolate=True)
        for step, answer in enumerate(answers, start=1):
            frame = codec.on_grid_of(answer.solution, state)
            truth = forecasts.truth(items, step, model.device)
            norms.append(error_norms(codec, frame, truth, last))
            likeness.append(
                torch.cosine_similarity(_varying(frame), _varying(truth), dim=2, eps=1e-300)
            )
            bounds.append(answer.bound.cpu())
            depths.append(answer.depth.cpu())
            if has_spectrum:
                power = power + torch.stack([spectrum(truth), spectrum(frame)]).cpu()
        likeness = [found.mean(dim=1).cpu() for found in likeness]
        by_step = (torch.stack(found, dim=1) for found in (norms, likeness, bounds, depths))
        return *by_step, power[None]

    rows = range(len(forecasts.starts))
    batches = map_batches(measure, model, forecasts.starts, rows, progress)
    norms, likeness, bounds, depths, power = map(torch.cat, zip(*batches, strict=True))
    overall = norms.square().mean(dim=1).sqrt()
    scores = scores_of(codec, overall, int(depths.max()), forecasts.starts, has_baseline=True)
    relative = norms[..., 0] / norms[..., 1:2, 0]
    relative = relative.where(relative.isfinite(), torch.nan)
    by_step = relative.nanmean(dim=(0, 2)).nan_to_num()
    power = power.sum(dim=0) / len(rows) / forecasts.steps
    scores = replace(
        scores,
        mean_depth=depths.double().mean().item(),
        by_step=by_step[:, 0].tolist(),
        baseline_by_step=by_step[:, 2].tolist(),
        correlated_steps=len(list(takewhile(bool, likeness.mean(dim=0) >= _CORRELATED))),
        spectrum={"truth": power[0].tolist(), "prediction": power[1].tolist()}
        if has_spectrum
        else None,
    )
    is_calibrated = model.calibration and model.calibration.step_scales
    return scores.with_bounds(bounds if is_calibrated else None, relative[..., 0].amax(dim=2))


def spectrum(fields: Tensor) -> Tensor:
    """The power at each whole wavenumber from 1 on, summed over the samples and channels."""
    grid, axes = fields.shape[2:], tuple(range(2, fields.ndim))
    power = (
        torch.fft.fftn(_varying(fields).view_as(fields), dim=axes, norm="forward")
        .abs()
        .square()
        .sum(dim=(0, 1))
    )
    waves = [torch.fft.fftfreq(size, 1 / max(grid), device=fields.device) for size in grid]
    shells = torch.stack(torch.meshgrid(waves, indexing="ij")).norm(dim=0).round().long()
    return shells.flatten().bincount(power.flatten())[1 : max(grid) // 2 + 1]


def _varying(fields: Tensor) -> Tensor:
    """Less their mean, and zero where they have no value."""
    flat = fields.flatten(2)
    return zero_filled(flat - flat.nanmean(dim=2, keepdim=True))
