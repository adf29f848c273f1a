"""The errors that `evaluate` reports."""

from dataclasses import dataclass, replace
from statistics import fmean

import torch
from torch import Tensor

from selfcompose.core.errors import InputError
from selfcompose.core.metrics import banded_h1_norm, h1_norm, l2_norm
from selfcompose.operators.codec import Codec
from selfcompose.operators.data.samples import Samples

_NORMS = (l2_norm, h1_norm, banded_h1_norm)


@dataclass(frozen=True)
class FieldScores:
    """The errors of one target, as fractions. Both are None if the target is all zero.

    Attributes:
        relative_l2: The mean over the samples of ‖prediction - target‖ / ‖target‖.
        baseline_l2: The same error for always predicting the mean of the training samples, or in a
            rollout for holding the last frame. A model has learned something only if it is well
            under this. It is None for a checkpoint of format 1, which does not hold that mean.
    """

    relative_l2: float | None
    baseline_l2: float | None


@dataclass(frozen=True, repr=False)
class Scores:
    """Relative errors, as fractions. With several targets, each is a mean over the targets.

    Attributes:
        relative_l2: The mean over the samples of ‖prediction - target‖ / ‖target‖.
        relative_h1: The same in the H1 norm, by finite differences. Points have none.
        worst_l2: The greatest relative L2 error of any sample and target.
        banded_h1: The "H1" of the paper's Table 1, which counts wavenumbers below 20 only. It
            needs a full grid.
        samples: How many samples were scored.
        depth: The most compositions that any sample was given.
        zero_targets: How many samples were left out because their target is all zero, and so has
            no relative error.
        zero_target_rms: The root mean square of the predictions for those, in the target's unit.
        fields: Each target's error, beside that of predicting its mean.
        mean_depth: The compositions that a sample was given, on average.
        bound_coverage: The share of the samples whose error is within its bound, if they have any.
        bound_ratio: The median of a sample's bound over its error.
        by_step: For a rollout, `relative_l2` of each step. The other errors are then over all steps
            at once, and the two figures of the bound over all single steps.
        baseline_by_step: The same for holding the last frame.
        correlated_steps: For how many steps the mean correlation with the truth stays above 0.8.
        spectrum: The power of the `truth` and of the `prediction` at the wavenumbers 1, 2, ...,
            which count waves along the longest side. Points have none.
    """

    relative_l2: float
    relative_h1: float | None
    worst_l2: float
    banded_h1: float | None
    samples: int
    depth: int
    zero_targets: int
    zero_target_rms: float | None
    fields: dict[str, FieldScores]
    mean_depth: float
    bound_coverage: float | None = None
    bound_ratio: float | None = None
    by_step: list[float] | None = None
    baseline_by_step: list[float] | None = None
    correlated_steps: int | None = None
    spectrum: dict[str, list[float]] | None = None

    def with_bounds(self, bounds: Tensor | None, errors: Tensor) -> Scores:
        """With the figures of the bounds, which are shaped like the errors."""
        if bounds is None:
            return self
        ratios = (bounds / errors)[errors.isfinite() & (errors > 0) & bounds.isfinite()]
        if not len(ratios):
            return self
        coverage = (ratios >= 1).double().mean().item()
        return replace(self, bound_coverage=coverage, bound_ratio=ratios.median().item())

    def __repr__(self) -> str:
        lines = [
            f"Scores of {self.samples} samples at depth {self.depth}: relative L2 "
            f"{self.relative_l2:.3g}, worst {self.worst_l2:.3g}"
            + ("" if self.relative_h1 is None else f", relative H1 {self.relative_h1:.3g}")
        ]
        lines += [
            f"  {name}: {found.relative_l2:.3g}, against the baseline's {found.baseline_l2:.3g}"
            for name, found in self.fields.items()
            if found.baseline_l2 is not None
        ]
        return "\n".join(lines)


def error_norms(codec: Codec, prediction: Tensor, truth: Tensor, baseline: Tensor) -> Tensor:
    """By (sample, target, what, norm): what is the error, the target, or the baseline's error."""
    error, found, gaps = prediction - truth, [], codec.layout.has_gaps
    norms = _NORMS[: 1 if codec.layout.region else 2 if gaps else None]
    for channels in codec.target_channels:
        rows = [[norm(fields[:, channels], gaps) for norm in norms] for fields in (error, truth)]
        rows.append([l2_norm((baseline - truth)[:, channels], gaps)] * len(norms))
        found.append(torch.stack([torch.stack(row, dim=1) for row in rows], dim=1))
    return torch.stack(found, dim=1).cpu()


def scores_of(
    codec: Codec, norms: Tensor, depth: int, samples: Samples, has_baseline: bool
) -> Scores:
    error, size, baseline = norms.unbind(dim=2)
    is_zero = size[..., 0] == 0
    if is_zero.all():
        raise InputError(f"{samples.arrays[-1]} is all zero, so no error relative to it exists")
    fields, means, worst = {}, [], 0.0
    for number, name in enumerate(codec.target_names):
        fields[name], kept = FieldScores(None, None), ~is_zero[:, number]
        if kept.any():
            relative = error[kept, number] / size[kept, number]
            means.append(relative.mean(dim=0).tolist())
            worst = max(worst, relative[:, 0].max().item())
            of_mean = (baseline[kept, number, 0] / size[kept, number, 0]).mean().item()
            fields[name] = FieldScores(means[-1][0], of_mean if has_baseline else None)
    l2, *others = map(fmean, zip(*means, strict=True))
    h1, banded = [*others, None, None][:2]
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
