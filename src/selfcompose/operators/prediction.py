"""`predict`: a model's results for a whole data set, in memory or streamed to a file."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor

from selfcompose.core.errors import InputError
from selfcompose.core.progress import Progress, silent
from selfcompose.io.arrays import Values
from selfcompose.io.files import PathLike
from selfcompose.io.reading import require_not_an_input
from selfcompose.io.writing import Writer, open_writer
from selfcompose.operators.batches import RangeCheck, by_sample, finite_targets, map_batches
from selfcompose.operators.checkpoint import load_operator
from selfcompose.operators.data.keys import recall_inputs
from selfcompose.operators.data.layout import Field, as_keys
from selfcompose.operators.data.samples import Item, Samples
from selfcompose.operators.data.torch_dataset import Pairs, open_pairs
from selfcompose.operators.data.trajectories import recall_trajectories, require_no_picked_frames
from selfcompose.operators.operator import Estimate, Operator, require_within
from selfcompose.operators.rollout import require_no_steps
from selfcompose.operators.rollout_writing import write_rollouts


def predict(
    model: Operator | PathLike,
    data: Pairs,
    output: PathLike | None = None,
    *,
    depth: int | None = None,
    tolerance: float | None = None,
    steps: int | None = None,
    resample: bool = False,
    extrapolate: bool = False,
    inputs: str | Sequence[str] = (),
    trajectory: str | Sequence[str] = (),
    overwrite: bool = False,
    device: str = "auto",
    progress: Progress = silent,
) -> Values | dict[str, Values] | None:
    """Predict for every sample, in the unit and the layout of the training target.

    Args:
        model: A run's folder, a checkpoint, a shipped model's name, or an `Operator`.
        data: The inputs, in any form that `fit` takes. Targets beside them are passed over.
        output: A file to write, which holds each target under its key. A `.h5` or `.npy` file is
            written as the work goes, so it may be larger than memory. Any but a `.npy` file also
            holds each sample's `error_bound` and `depth_used`; see `Estimate`.
        depth: The number of compositions, if not the model's own. Past the trained depths it is a
            limit, and each sample stops once it has settled.
        tolerance: In place of a depth, stop each sample once its error bound is within this.
        steps: For a model of trajectories, how many new frames to make, from the last frames of
            each trajectory in `data`. It is 1 by default. The bound then has an axis of steps.
        resample: Interpolate from and to another grid over the same domain.
        extrapolate: Accept inputs far outside the range of the training data.
        inputs: The inputs' keys, if they differ from those in training.
        trajectory: The keys of the fields that change in time, likewise.
        overwrite: Replace `output` if it exists.
        device: Where a model that is not yet open runs: `auto`, `cpu`, `cuda` or `cuda:N`.
        progress: Called with the share done and a short status.

    Returns:
        An array, or a dictionary of them if the model has several targets. With `output`, None.

    Raises:
        ConvergenceError: If some sample's bound does not reach `tolerance`. `output` is written
            all the same.

    Example:
        ```python
        import numpy as np

        import selfcompose

        permeability = np.full((3, 256, 256), 2.0)
        pressure = selfcompose.predict("darcy-rough", permeability)
        ```
    """
    return predicted(**locals()).arrays


class Predicted(NamedTuple):
    """The result of `predict`, with what the command line reports of it."""

    arrays: Values | dict[str, Values] | None
    error_bound: Tensor | None
    depth_used: Tensor


def predicted(
    model: Operator | PathLike,
    data: Pairs,
    output: PathLike | None,
    *,
    depth: int | None = None,
    tolerance: float | None = None,
    steps: int | None = None,
    resample: bool,
    extrapolate: bool,
    inputs: str | Sequence[str] = (),
    trajectory: str | Sequence[str] = (),
    overwrite: bool,
    device: str,
    progress: Progress,
) -> Predicted:
    require_not_an_input(output, data)
    model = load_operator(model, device)
    model.require_reachable(depth, tolerance)
    model = model.resampled() if resample else model
    layout, codec, names = model.layout, model.codec, model.codec.target_names
    if len(names) > 1 and Path(output or "").suffix.lower() == ".npy":
        raise InputError(
            f"{output}: a .npy file holds one array, but the model has {len(names)} targets; "
            "write a .h5 or .npz file"
        )
    collection = open_pairs(data)
    with open_writer(output, names[0], overwrite) as writer:
        if layout.history:
            if not trajectory:
                require_no_picked_frames(layout)
            series = recall_trajectories(collection, layout, as_keys(trajectory), as_keys(inputs))
            bound, used = write_rollouts(
                writer, model, series, 1 if steps is None else steps, depth, extrapolate, progress
            )
        else:
            require_no_steps(steps, trajectory)
            samples = codec.samples(recall_inputs(collection, layout, as_keys(inputs)))
            bound, used = _write_predictions(
                writer, model, samples, depth, tolerance, extrapolate, progress
            )
        for key, values in (("error_bound", bound), ("depth_used", used)):
            if values is not None and key not in names:
                writer.put(key, values.numpy())
    if tolerance is not None:
        require_within(bound, tolerance, f". {output} holds all predictions" if output else "")
    arrays = codec.named([writer.arrays[name] for name in names]) if output is None else None
    return Predicted(arrays, bound, used)


def _write_predictions(
    writer: Writer,
    model: Operator,
    samples: Samples,
    depth: int | None,
    tolerance: float | None,
    extrapolate: bool,
    progress: Progress,
) -> tuple[Tensor | None, Tensor]:
    """Returns each sample's error bound, and the depth that it used."""
    targets = zip(model.codec.target_names, model.layout.targets, strict=True)
    stores, ranges = (
        [_Store(writer, *pair, samples) for pair in targets],
        RangeCheck(model, extrapolate),
    )

    def run(items: list[Item], batch: list[Tensor]) -> Estimate:
        ranges.add(batch)
        estimate = model.estimate(*batch, depth=depth, tolerance=tolerance, extrapolate=True)
        predictions = finite_targets(estimate.prediction, samples, items)
        for store, values in zip(stores, predictions, strict=True):
            store.put(items, values.numpy(force=True))
        return replace(estimate, prediction={})

    estimates = map_batches(run, model, samples, range(len(samples)), progress)
    ranges.finish()
    return by_sample(estimates, len(samples))


class _Store:
    """Room for one target's predictions, with the axes in the order of the training data."""

    def __init__(self, writer: Writer, name: str, field: Field, samples: Samples) -> None:
        self.layout, self.single = samples.layout, samples.single
        shape = field.shape(self.layout.grid)
        if self.layout.many_sources:
            shape = (samples.sources, *shape)
        if not self.single:
            shape = (*shape, len(samples)) if self.layout.samples_last else (len(samples), *shape)
        self.dtype = field.dtype
        self.array: Any = writer.create(name, shape, self.dtype)

    def put(self, items: list[Item], values: Values) -> None:
        rows, values = slice(items[0][0], items[-1][0] + 1), values.astype(self.dtype)
        sources = (items[0][1],) if self.layout.many_sources else ()
        if self.single:
            self.array[*sources, ...] = values[0]
        elif self.layout.samples_last:
            self.array[*sources, ..., rows] = np.moveaxis(values, 0, -1)
        else:
            self.array[rows, *sources] = values
