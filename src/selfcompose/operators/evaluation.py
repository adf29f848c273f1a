"""A model's errors on pairs, and its predictions."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from math import prod

import numpy as np
import torch
from torch import Tensor

from selfcompose.core.errors import ConvergenceError, InputError
from selfcompose.core.metrics import banded_h1_norm, h1_norm, l2_norm
from selfcompose.core.progress import Progress, silent
from selfcompose.core.tensors import to_tensor, widened
from selfcompose.core.threads import side_by_side
from selfcompose.io.arrays import Values
from selfcompose.io.files import PathLike
from selfcompose.io.picks import split_key
from selfcompose.io.reading import Data, open_data
from selfcompose.io.writing import open_writer
from selfcompose.operators.checkpoint import load_operator
from selfcompose.operators.data.keys import recall_inputs, recall_pairs
from selfcompose.operators.data.layout import as_keys
from selfcompose.operators.data.samples import Item, Samples
from selfcompose.operators.operator import Operator

_LIGHT_POINTS = 2**18
"""Larger samples go one at a time, for the sake of memory."""


@dataclass(frozen=True)
class Scores:
    """Relative errors, as fractions. Each is a mean over samples, except the worst."""

    relative_l2: float
    relative_h1: float
    worst_l2: float
    banded_h1: float
    """The "H1" of the paper's Table 1."""
    samples: int
    depth: int
    zero_targets: int
    """Samples left out above because their target is all zero, and so has no relative error."""
    zero_target_rms: float | None
    """The root mean square of the predictions for those."""


def evaluate(
    model: Operator | PathLike,
    data: Data,
    *,
    depth: int | None = None,
    resample: bool = False,
    inputs: Sequence[str] = (),
    target: str | None = None,
    progress: Progress = silent,
) -> Scores:
    model = load_operator(model).resampled() if resample else load_operator(model)
    pairs = recall_pairs(open_data(data), model.layout, tuple(inputs), as_keys(target))
    samples = model.codec.samples(pairs)
    return score(model, samples, depth, progress)


def score(
    model: Operator, samples: Samples, depth: int | None = None, progress: Progress = silent
) -> Scores:
    def measure(items: list[Item], batch: list[Tensor], prediction: Tensor) -> Tensor:
        truth = model.codec.target(batch[-1]).double()
        fields, norms = (
            (model.codec.target(prediction) - truth, truth),
            (l2_norm, h1_norm, banded_h1_norm),
        )
        return torch.stack([torch.stack([norm(x) for norm in norms], dim=1) for x in fields])

    error, size = torch.cat(_predictions(model, samples, depth, progress, measure), dim=1)
    zero = size[:, 0] == 0
    if zero.all():
        raise InputError(f"{samples.arrays[-1]} is all zero, so no error relative to it exists")
    relative = error[~zero] / size[~zero]
    l2, h1, banded = relative.mean(dim=0).tolist()
    return Scores(
        relative_l2=l2,
        relative_h1=h1,
        worst_l2=relative[:, 0].max().item(),
        banded_h1=banded,
        samples=len(relative),
        depth=depth or model.depth,
        zero_targets=int(zero.sum()),
        zero_target_rms=error[zero, 0].square().mean().sqrt().item() if zero.any() else None,
    )


def predict(
    model: Operator | PathLike,
    data: Data,
    output: PathLike | None = None,
    *,
    depth: int | None = None,
    resample: bool = False,
    inputs: Sequence[str] = (),
    overwrite: bool = False,
    progress: Progress = silent,
) -> Values | None:
    """Predictions in the training target's layout: returned, or else streamed to `output`."""
    model = load_operator(model).resampled() if resample else load_operator(model)
    layout, target = model.layout, model.layout.targets[0]
    arrays = recall_inputs(open_data(data), layout, tuple(inputs))
    samples = model.codec.samples(arrays)
    shape = (*[samples.sources] * layout.many_sources, *target.shape(samples.layout.grid))
    if not samples.single:
        shape = (*shape, len(samples)) if layout.samples_last else (len(samples), *shape)
    dtype = np.result_type(
        np.float64 if target.is_double else np.float32, np.complex64 if target.is_complex else bool
    )

    def put(items: list[Item], batch: list[Tensor], prediction: Tensor) -> None:
        values = prediction.numpy(force=True).astype(dtype)
        rows = slice(items[0][0], items[-1][0] + 1)
        sources = (items[0][1],) * layout.many_sources
        if samples.single:
            store[*sources, ...] = values[0]
        elif layout.samples_last:
            store[*sources, ..., rows] = np.moveaxis(values, 0, -1)
        else:
            store[rows, *sources] = values

    key = split_key(target.key)[0].rpartition("/")[2]
    with open_writer(output, key, overwrite) as writer:
        store = writer.create(key, shape, dtype)
        _predictions(model, samples, depth, progress, put)
    return writer.arrays[key] if output is None else None


def _predictions[Result](
    model: Operator,
    samples: Samples,
    depth: int | None,
    progress: Progress,
    use: Callable[[list[Item], list[Tensor], Tensor], Result],
) -> list[Result]:
    """What `use` makes of each batch's items, arrays and prediction."""

    @torch.no_grad()
    def run(items: list[Item]) -> Result:
        # In float64 the result's offset costs no digits; the network keeps its own precision.
        batch = [
            widened(t) for t in [to_tensor(array, model.device) for array in samples.read(items)]
        ]
        prediction = model(*batch[: len(model.layout.inputs)], depth=depth)
        if not prediction.isfinite().all():
            raise ConvergenceError(
                f"{samples.arrays[0]}: the prediction near sample {items[0][0]} is not finite; "
                "the input is far outside what the model was trained on"
            )
        return use(items, batch, prediction)

    batches, results = list(samples.batches(range(len(samples)))), []
    is_light = model.device.type == "cpu" and prod(samples.layout.grid) <= _LIGHT_POINTS
    with side_by_side(len(batches) if is_light else 1) as each:
        for result in each(run, batches):
            results.append(result)
            progress(len(results) / len(batches), "")
    return results
