"""`predict`: a model's results for a whole data set, in memory or streamed to a file."""

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor

from selfcompose.core.errors import InputError
from selfcompose.core.progress import Progress, silent
from selfcompose.io.arrays import Array, Values
from selfcompose.io.files import PathLike
from selfcompose.io.meshes import is_mesh_file
from selfcompose.io.reading import Data, open_data, require_not_an_input
from selfcompose.io.writing import Writer, open_writer
from selfcompose.operators.batches import by_sample, finite_targets, map_batches
from selfcompose.operators.checkpoint import load_operator
from selfcompose.operators.data.layout import Field, Layout, Reading
from selfcompose.operators.data.masks import hidden
from selfcompose.operators.data.placing import Placed
from selfcompose.operators.data.points import PointData
from selfcompose.operators.data.recall import recall_inputs
from selfcompose.operators.data.samples import Item, Samples
from selfcompose.operators.data.series import recall_trajectories, require_no_picked_frames
from selfcompose.operators.data.torch_dataset import Pairs, open_pairs
from selfcompose.operators.data.trajectories import first_frames
from selfcompose.operators.mesh_writing import MeshWriter
from selfcompose.operators.operator import Estimate, Operator, require_within
from selfcompose.operators.rollout import require_no_steps, require_steps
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
    mask: str | None = None,
    points: str | Sequence[str] = (),
    at: Data | None = None,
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
            holds each sample's `error_bound` and `depth_used`; see `Estimate`. A model on points
            also writes `.vtu`, `.vtk`, `.xdmf` and `.msh`: a file for each sample and step.
        depth: The number of compositions, if not the model's own. Past the trained depths it is a
            limit, and each sample stops once it has settled.
        tolerance: In place of a depth, stop each sample once its error bound is within this.
        steps: For a model of trajectories, how many new frames to make, from the last frames of
            each trajectory in `data`. It is 1 by default. The bound then has an axis of steps.
        resample: Take another grid to cover the same domain, where the model does not by itself.
        extrapolate: Accept inputs far outside the range of the training data.
        inputs: The inputs' keys, if they differ from those in training.
        trajectory: The keys of the fields that change in time, likewise.
        mask: The key of the mask, likewise. Predictions are NaN outside it.
        points: The key of the positions, likewise. Samples with fewer points are padded with NaN.
        at: For a model on points, other positions to predict at: an array or a file that holds one,
            shaped (point, axis) or (sample, point, axis), or mesh files.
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
    mask: str | None = None,
    points: str | Sequence[str] = (),
    at: Data | None = None,
    overwrite: bool,
    device: str,
    progress: Progress,
) -> Predicted:
    given = Reading.given(**locals())
    require_not_an_input(output, data, at)
    model = load_operator(model, device)
    model.require_reachable(depth, tolerance)
    model = model.resampled() if resample else model
    layout, codec, names = model.layout, model.codec, model.codec.target_names
    if len(names) > 1 and Path(output or "").suffix.lower() == ".npy":
        raise InputError(
            f"{output}: a .npy file holds one array, but the model has {len(names)} targets; "
            "write a .h5 or .npz file"
        )
    placed = Placed.for_model(open_pairs(data, ragged=bool(layout.region)), layout, given)
    if at is not None:
        model.require_other_points()
    if layout.history:
        job = _rollouts(model, placed, given, 1 if steps is None else steps)
    else:
        require_no_steps(steps, trajectory)
        job = _predictions(model, placed, given, tolerance, at)
    meshes = None
    if output is not None and is_mesh_file(output):
        meshes = MeshWriter(Path(output), codec, job.counts, overwrite, [data, at])
    with nullcontext(meshes) if meshes else open_writer(output, names[0], overwrite) as writer:
        bound, used = job.write(
            writer, model, depth=depth, extrapolate=extrapolate, progress=progress
        )
        for key, values in (("error_bound", bound), ("depth_used", used)):
            if values is not None and key not in names:
                writer.put(key, values.numpy())
    if meshes and job.points and job.positions:
        meshes.finish(job.points, hidden(job.positions, 1, None, allows_holes=True))
    if tolerance is not None:
        require_within(bound, tolerance, f". {output} holds all predictions" if output else "")
    arrays = codec.named([writer.arrays[name] for name in names]) if output is None else None
    return Predicted(arrays, bound, used)


class _Job(NamedTuple):
    write: Callable[..., tuple[Tensor | None, Tensor]]
    counts: tuple[int, ...]
    """Of the samples, and for a rollout of the steps."""
    points: PointData | None
    positions: Array | None
    """Where the results lie, if on points."""


def _rollouts(model: Operator, placed: Placed, given: Reading, steps: int) -> _Job:
    require_steps(steps)
    if not given.trajectory:
        require_no_picked_frames(model.layout)
    series = recall_trajectories(placed, model.layout, given, thins=not model.codec.resample)
    positions = first_frames(series.members)[-1] if placed.points else None
    write = partial(write_rollouts, series=series, steps=steps)
    return _Job(write, (len(series.members), steps), placed.points, positions)


def _predictions(
    model: Operator, placed: Placed, given: Reading, tolerance: float | None, at: Data | None
) -> _Job:
    samples = model.codec.samples(recall_inputs(placed, model.layout, given))
    if isinstance(at, list | tuple) and not any(isinstance(x, str | Path) for x in at):
        # `open_data` would take each row for an array of its own.
        at = np.asarray(at)
    asked = (
        None if at is None else Placed.for_asking(open_data(at, ragged=True), model.layout).points
    )
    positions = asked.positions if asked else None
    write = partial(_write_predictions, samples=samples, tolerance=tolerance, at=positions)
    return _Job(write, (len(samples),), asked or placed.points, positions or samples.geometry)


def _write_predictions(
    writer: Writer,
    model: Operator,
    samples: Samples,
    depth: int | None,
    tolerance: float | None,
    at: Array | None,
    extrapolate: bool,
    progress: Progress,
) -> tuple[Tensor | None, Tensor]:
    """Returns each sample's error bound, and the depth that it used."""
    layout, check = samples.layout, model.input_check(extrapolate)
    if at is not None:
        if len(at) not in (1, len(samples)):
            raise InputError(f"{at} has {len(at)} sets of positions for {len(samples)} samples")
        at = hidden(at, 1, None, allows_holes=True)
        layout = layout.model_copy(update={"grid": at.shape[1:2]})
        # The greater number of points bounds a batch's memory.
        samples = replace(samples, layout=max(layout, samples.layout, key=lambda one: one.grid))
    if layout.geometry and layout.geometry.samples_last and not isinstance(writer, MeshWriter):
        layout = layout.model_copy(update={"samples_last": True})
    targets = zip(model.codec.target_names, layout.targets, strict=True)
    stores = [_Store(writer, *pair, layout, samples) for pair in targets]

    def run(items: list[Item], batch: list[Tensor]) -> Estimate:
        rows = slice(items[0][0], items[-1][0] + 1)
        asked = at.read(rows if len(at) > 1 else slice(1)) if at else None
        coefficient, source = model.codec.inputs(batch)
        check.add(coefficient, source)
        estimate = model.answered(coefficient, source, depth, tolerance, asked, extrapolate)
        predictions = finite_targets(estimate.prediction, samples, items)
        for store, values in zip(stores, predictions, strict=True):
            store.put(items, values.numpy(force=True))
        return replace(estimate, prediction={})

    estimates = map_batches(run, model, samples, range(len(samples)), progress)
    check.finish()
    return by_sample(estimates, len(samples))


class _Store:
    """Room for one target's predictions, with the axes in the order of the training data."""

    def __init__(
        self, writer: Writer, name: str, field: Field, layout: Layout, samples: Samples
    ) -> None:
        self.layout, self.single = layout, samples.single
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
