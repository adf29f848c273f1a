"""Run a model over all samples of a data set, a few batches at a time."""

from collections.abc import Callable, Sequence
from math import prod

import torch
from torch import Tensor

from selfcompose.core.errors import ConvergenceError
from selfcompose.core.progress import Progress
from selfcompose.core.tensors import to_tensor, widened
from selfcompose.core.threads import side_by_side
from selfcompose.operators.codec import Prediction
from selfcompose.operators.data.samples import Item, Samples
from selfcompose.operators.operator import Estimate, Operator

_MOST_POINTS_SIDE_BY_SIDE = 2**18
"""Larger samples go through the network one at a time, for the sake of memory."""


def map_batches[Result](
    function: Callable[[list[Item], list[Tensor]], Result],
    model: Operator,
    samples: Samples,
    rows: Sequence[int],
    progress: Progress,
) -> list[Result]:
    """`function` of each batch's items and arrays, with no gradients."""

    @torch.no_grad()
    def run(items: list[Item]) -> Result:
        # In float64 a result's offset costs no digits. The network keeps its own precision.
        return function(items, [widened(to_tensor(a, model.device)) for a in samples.read(items)])

    batches, results = list(samples.batches(rows)), []
    is_light = model.device.type == "cpu" and prod(samples.layout.grid) <= _MOST_POINTS_SIDE_BY_SIDE
    with side_by_side(len(batches) if is_light else 1) as each:
        for result in each(run, batches):
            results.append(result)
            progress(len(results) / len(batches), "")
    return results


def finite_targets(prediction: Prediction, samples: Samples, items: list[Item]) -> list[Tensor]:
    """A prediction as a list with an entry for each target, refused unless it is finite."""
    targets = list(prediction.values()) if isinstance(prediction, dict) else [prediction]
    # With a geometry, NaN stands for no value, and a failure is infinite.
    if any((x.isinf() if samples.layout.geometry else ~x.isfinite()).any() for x in targets):
        raise ConvergenceError(
            f"{samples.arrays[0]}: the prediction near sample {items[0][0]} is not finite; "
            "the input is far outside what the model was trained on"
        )
    return targets


def by_sample(estimates: Sequence[Estimate], samples: int) -> tuple[Tensor | None, Tensor]:
    """The error bounds and the depths of all batches, each taken over a sample's sources."""
    bounds = [found.error_bound.flatten() for found in estimates if found.error_bound is not None]
    depths = torch.cat([found.depth_used.flatten() for found in estimates]).view(samples, -1)
    return torch.cat(bounds).view(samples, -1).mean(dim=1) if bounds else None, depths.amax(dim=1)
