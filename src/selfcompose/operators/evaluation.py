"""`evaluate`: a model's errors on pairs of inputs and targets."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from selfcompose.core.progress import Progress, silent
from selfcompose.io.files import PathLike
from selfcompose.operators.batches import by_sample, finite_targets, map_batches
from selfcompose.operators.checkpoint import load_operator
from selfcompose.operators.data.layout import Reading
from selfcompose.operators.data.placing import Placed
from selfcompose.operators.data.recall import recall_pairs
from selfcompose.operators.data.samples import Item, Samples
from selfcompose.operators.data.series import recall_trajectories
from selfcompose.operators.data.torch_dataset import Pairs, open_pairs
from selfcompose.operators.operator import Estimate, Operator
from selfcompose.operators.rollout import require_no_steps
from selfcompose.operators.rollout_scores import from_the_start, score_rollouts
from selfcompose.operators.scores import Scores, error_norms, scores_of


def evaluate(
    model: Operator | PathLike,
    data: Pairs,
    *,
    depth: int | None = None,
    tolerance: float | None = None,
    steps: int | None = None,
    resample: bool = False,
    inputs: str | Sequence[str] = (),
    target: str | Sequence[str] | None = None,
    trajectory: str | Sequence[str] = (),
    mask: str | None = None,
    points: str | Sequence[str] = (),
    device: str = "auto",
    progress: Progress = silent,
) -> Scores:
    """Measure a model's relative errors.

    Args:
        model: A run's folder, a checkpoint, a shipped model's name, or an `Operator`.
        data: Inputs and targets, in any form that `fit` takes.
        depth: The number of compositions, if not the model's own. Past the trained depths it is a
            limit, and each sample stops once it has settled.
        tolerance: In place of a depth, stop each sample once its error bound is within this.
        steps: For a model of trajectories, how far to roll out from the first frames of each. By
            default it is to the end of the shortest.
        resample: Take another grid to cover the same domain, where the model does not by itself.
        inputs: The inputs' keys, if they differ from those in training.
        target: The targets' keys, likewise.
        trajectory: The keys of the fields that change in time, likewise.
        mask: The key of the mask, likewise.
        points: The key of the positions, likewise.
        device: Where a model that is not yet open runs: `auto`, `cpu`, `cuda` or `cuda:N`.
        progress: Called with the share done and a short status.

    Example:
        ```python
        import selfcompose

        selfcompose.generate("darcy-rough", "test.h5", samples=2, seed=1)
        scores = selfcompose.evaluate("darcy-rough", "test.h5")
        assert scores.relative_l2 < 0.01
        ```
    """
    given, model = Reading.given(**locals()), load_operator(model, device)
    model.require_reachable(depth, tolerance)
    model = model.resampled() if resample else model
    layout, collection = model.layout, open_pairs(data, ragged=bool(model.layout.region))
    if layout.history:
        placed = Placed.for_model(collection, layout, given)
        series = recall_trajectories(placed, layout, given, thins=not resample)
        forecasts = from_the_start(model.codec, series.checked(layout.history + 1), steps)
        return score_rollouts(model, forecasts, depth, progress)
    require_no_steps(steps, trajectory)
    samples = model.codec.samples(recall_pairs(collection, layout, given))
    return score(model, samples, depth, tolerance, progress)


def score(
    model: Operator,
    samples: Samples,
    depth: int | None = None,
    tolerance: float | None = None,
    progress: Progress = silent,
) -> Scores:
    count = len(model.layout.inputs)

    def measure(items: list[Item], batch: list[Tensor]) -> tuple[Tensor, Estimate]:
        found = model.estimate(*batch[:count], depth=depth, tolerance=tolerance, extrapolate=True)
        norms = _norms(model, [finite_targets(found.prediction, samples, items)], batch)[0]
        return norms, replace(found, prediction={})

    batches = map_batches(measure, model, samples, range(len(samples)), progress)
    norms = torch.cat([norms for norms, _ in batches])
    bounds, depths = by_sample([found for _, found in batches], len(samples))
    scores = _scores(model, norms, int(depths.max()), samples)
    scores = replace(scores, mean_depth=depths.double().mean().item())
    errors = (norms[:, :, 0, 0] / norms[:, :, 1, 0]).amax(dim=1).view(len(samples), -1).mean(dim=1)
    return scores.with_bounds(bounds, errors)


def score_each_depth(model: Operator, samples: Samples, rows: Sequence[int]) -> dict[int, Scores]:
    """On some of the samples, in one pass through the compositions."""
    count = len(model.layout.inputs)

    def measure(items: list[Item], batch: list[Tensor]) -> Tensor:
        predictions = list(model.iterates(*batch[:count], extrapolate=True))
        # A model that knows its equation also yields the depths that it was not trained at.
        if len(predictions) > len(model.depths):
            predictions = [model(*batch[:count], depth=d, extrapolate=True) for d in model.depths]
        return _norms(
            model, [finite_targets(found, samples, items) for found in predictions], batch
        )

    found = torch.cat(map_batches(measure, model, samples, rows, silent), dim=1)
    return {
        d: _scores(model, norms, d, samples) for d, norms in zip(model.depths, found, strict=True)
    }


def _norms(model: Operator, predictions: Sequence[list[Tensor]], batch: list[Tensor]) -> Tensor:
    """The `error_norms` of several predictions for one batch, along a new first axis."""
    codec, count = model.codec, len(model.layout.inputs)
    truth = codec.target(batch[count:])
    baseline = _baseline(model, batch[:count], truth)
    return torch.stack([error_norms(codec, codec.target(u), truth, baseline) for u in predictions])


def _baseline(model: Operator, inputs: list[Tensor], truth: Tensor) -> Tensor:
    """Its error counts as zero where no mean is known, and is then not reported."""
    codec, geometry = model.codec, model.layout.geometry
    if model.layout.history:
        state = codec.coefficient(inputs)
        return codec.on_grid_of(state.values[:, codec.last_frame], state)
    if model.target_mean is None:
        return truth
    mean = model.target_mean[None].double()
    if not (geometry and geometry.region):
        return codec.regridded(mean, truth.shape[2:], taps=2)
    fixed, given = geometry.fixed_values, inputs[-1].numpy(force=True)
    is_fixed = fixed is not None and all(np.array_equal(x, fixed, equal_nan=True) for x in given)
    return mean if is_fixed else mean.mean(dim=2, keepdim=True)


def _scores(model: Operator, norms: Tensor, depth: int, samples: Samples) -> Scores:
    return scores_of(model.codec, norms, depth, samples, model.target_mean is not None)
