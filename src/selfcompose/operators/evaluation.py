"""`evaluate`: a model's errors on pairs of inputs and targets."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from statistics import fmean

import torch
from torch import Tensor

from selfcompose.core.errors import InputError
from selfcompose.core.metrics import banded_h1_norm, h1_norm, l2_norm
from selfcompose.core.progress import Progress, silent
from selfcompose.core.resampling import resize
from selfcompose.io.files import PathLike
from selfcompose.operators.batches import by_sample, finite_targets, map_batches
from selfcompose.operators.checkpoint import load_operator
from selfcompose.operators.data.keys import recall_pairs
from selfcompose.operators.data.layout import as_keys
from selfcompose.operators.data.samples import Item, Samples
from selfcompose.operators.data.torch_dataset import Pairs, open_pairs
from selfcompose.operators.operator import Estimate, Operator

_NORMS = (l2_norm, h1_norm, banded_h1_norm)


@dataclass(frozen=True)
class FieldScores:
    """The errors of one target, as fractions. Both are None if the target is all zero.

    Attributes:
        relative_l2: The mean over the samples of ‖prediction - target‖ / ‖target‖.
        baseline_l2: The same error for always predicting the mean of the training samples. A model
            has learned something only if it is well under this. It is None for a checkpoint of
            format 1, which does not hold that mean.
    """

    relative_l2: float | None
    baseline_l2: float | None


@dataclass(frozen=True, repr=False)
class Scores:
    """Relative errors, as fractions. With several targets, each is a mean over the targets.

    Attributes:
        relative_l2: The mean over the samples of ‖prediction - target‖ / ‖target‖.
        relative_h1: The same in the H1 norm, by finite differences.
        worst_l2: The greatest relative L2 error of any sample and target.
        banded_h1: The "H1" of the paper's Table 1, which counts wavenumbers below 20 only.
        samples: How many samples were scored.
        depth: The most compositions that any sample was given.
        zero_targets: How many samples were left out because their target is all zero, and so has
            no relative error.
        zero_target_rms: The root mean square of the predictions for those, in the target's unit.
        fields: Each target's error, beside that of predicting its mean.
        mean_depth: The compositions that a sample was given, on average.
        bound_coverage: The share of the samples whose error is within its bound, if they have any.
        bound_ratio: The median of a sample's bound over its error.
    """

    relative_l2: float
    relative_h1: float
    worst_l2: float
    banded_h1: float
    samples: int
    depth: int
    zero_targets: int
    zero_target_rms: float | None
    fields: dict[str, FieldScores]
    mean_depth: float
    bound_coverage: float | None = None
    bound_ratio: float | None = None

    def __repr__(self) -> str:
        lines = [
            f"Scores of {self.samples} samples at depth {self.depth}: relative L2 "
            f"{self.relative_l2:.3g}, worst {self.worst_l2:.3g}, relative H1 {self.relative_h1:.3g}"
        ]
        lines += [
            f"  {name}: {found.relative_l2:.3g}, against the mean's {found.baseline_l2:.3g}"
            for name, found in self.fields.items()
            if found.baseline_l2 is not None
        ]
        return "\n".join(lines)


def evaluate(
    model: Operator | PathLike,
    data: Pairs,
    *,
    depth: int | None = None,
    tolerance: float | None = None,
    resample: bool = False,
    inputs: str | Sequence[str] = (),
    target: str | Sequence[str] | None = None,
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
        resample: Interpolate from and to another grid over the same domain.
        inputs: The inputs' keys, if they differ from those in training.
        target: The targets' keys, likewise.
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
    model = load_operator(model, device)
    model.require_reachable(depth, tolerance)
    model = model.resampled() if resample else model
    pairs = recall_pairs(open_pairs(data), model.layout, as_keys(inputs), as_keys(target))
    return score(model, model.codec.samples(pairs), depth, tolerance, progress)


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
        norms = _norms(model, finite_targets(found.prediction, samples, items), batch[count:])
        return norms, replace(found, prediction={})

    batches = map_batches(measure, model, samples, range(len(samples)), progress)
    norms = torch.cat([norms for norms, _ in batches])
    bounds, depths = by_sample([found for _, found in batches], len(samples))
    scores = _scores(model, norms, int(depths.max()), samples)
    scores = replace(scores, mean_depth=depths.double().mean().item())
    if bounds is None:
        return scores
    errors = (norms[:, :, 0, 0] / norms[:, :, 1, 0]).amax(dim=1).view(len(samples), -1).mean(dim=1)
    ratios = (bounds / errors)[errors.isfinite() & (errors > 0) & bounds.isfinite()]
    if not len(ratios):
        return scores
    coverage = (ratios >= 1).double().mean().item()
    return replace(scores, bound_coverage=coverage, bound_ratio=ratios.median().item())


def score_each_depth(model: Operator, samples: Samples, rows: Sequence[int]) -> dict[int, Scores]:
    """On some of the samples, in one pass through the compositions."""
    count = len(model.layout.inputs)

    def measure(items: list[Item], batch: list[Tensor]) -> Tensor:
        predictions = list(model.iterates(*batch[:count], extrapolate=True))
        # A model that knows its equation also yields the depths that it was not trained at.
        if len(predictions) > len(model.depths):
            predictions = [model(*batch[:count], depth=d, extrapolate=True) for d in model.depths]
        targets = (finite_targets(prediction, samples, items) for prediction in predictions)
        return torch.stack([_norms(model, found, batch[count:]) for found in targets])

    found = torch.cat(map_batches(measure, model, samples, rows, silent), dim=1)
    return {
        d: _scores(model, norms, d, samples) for d, norms in zip(model.depths, found, strict=True)
    }


def _norms(model: Operator, predictions: list[Tensor], targets: list[Tensor]) -> Tensor:
    """By (sample, target, what, norm): what is the error, the target, or the baseline's error."""
    codec = model.codec
    truth = codec.target(targets).double()
    # The baseline's error counts as zero where no mean is known, and is then not reported.
    mean = truth
    if model.target_mean is not None:
        mean = resize(model.target_mean[None].double(), truth.shape[2:], codec.periodic)
    error, found = codec.target(predictions) - truth, []
    for channels in codec.target_channels:
        rows = [[norm(fields[:, channels]) for norm in _NORMS] for fields in (error, truth)]
        rows.append([l2_norm((mean - truth)[:, channels])] * len(_NORMS))
        found.append(torch.stack([torch.stack(row, dim=1) for row in rows], dim=1))
    return torch.stack(found, dim=1).cpu()


def _scores(model: Operator, norms: Tensor, depth: int, samples: Samples) -> Scores:
    error, size, baseline = norms.unbind(dim=2)
    is_zero = size[..., 0] == 0
    if is_zero.all():
        raise InputError(f"{samples.arrays[-1]} is all zero, so no error relative to it exists")
    fields, means, worst = {}, [], 0.0
    for number, name in enumerate(model.codec.target_names):
        fields[name], kept = FieldScores(None, None), ~is_zero[:, number]
        if kept.any():
            relative = error[kept, number] / size[kept, number]
            means.append(relative.mean(dim=0).tolist())
            worst = max(worst, relative[:, 0].max().item())
            of_mean = (baseline[kept, number, 0] / size[kept, number, 0]).mean().item()
            fields[name] = FieldScores(means[-1][0], None if model.target_mean is None else of_mean)
    l2, h1, banded = map(fmean, zip(*means, strict=True))
    left_out = is_zero.all(dim=1)
    return Scores(
        relative_l2=l2,
        relative_h1=h1,
        worst_l2=worst,
        banded_h1=banded,
        samples=int((~left_out).sum()),
        depth=depth,
        zero_targets=int(left_out.sum()),
        zero_target_rms=error[left_out, :, 0].square().mean().sqrt().item()
        if left_out.any()
        else None,
        fields=fields,
        mean_depth=depth,
    )
