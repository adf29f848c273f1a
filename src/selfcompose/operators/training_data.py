"""What `fit` finds in its data: pairs to map, or trajectories to step along."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from math import prod

import numpy as np

from selfcompose.catalogue import DEFAULT_MODEL, model_class
from selfcompose.core.errors import InputError
from selfcompose.core.tensors import to_tensor
from selfcompose.io.arrays import Array, Index, Values, concatenate
from selfcompose.io.meshes import Cells
from selfcompose.io.reading import Collection
from selfcompose.operators.codec import Codec
from selfcompose.operators.data.layout import Field, Layout, Reading
from selfcompose.operators.data.placing import Placed
from selfcompose.operators.data.recall import recall_pairs
from selfcompose.operators.data.resolutions import placed_by_resolution
from selfcompose.operators.data.samples import Samples
from selfcompose.operators.data.series import find_training_data, recall_trajectories
from selfcompose.operators.data.torch_dataset import Pairs, open_pairs
from selfcompose.operators.data.trajectories import Trajectories, Trajectory
from selfcompose.operators.evaluation import score
from selfcompose.operators.operator import Operator
from selfcompose.operators.rollout_scores import from_the_start, score_rollouts
from selfcompose.operators.scores import Scores
from selfcompose.operators.settings import FitSettings
from selfcompose.operators.stepwise import Stepwise
from selfcompose.operators.supervised import Loss, Supervised
from selfcompose.training.distributed import ProcessGroup


@dataclass(frozen=True)
class TrainingData:
    placed: Placed
    found: Samples | Trajectories
    """In the files of the finest resolution, which becomes the model's own."""
    coarser: Sequence[Collection]

    @classmethod
    def of(cls, data: Pairs, settings: FitSettings) -> TrainingData:
        placed, *coarser = placed_by_resolution(open_pairs(data, ragged=True), settings)
        return cls(placed, find_training_data(placed, settings), [part.data for part in coarser])

    @property
    def layout(self) -> Layout:
        return self.found.layout

    @property
    def pairs(self) -> Samples | None:
        return self.found if isinstance(self.found, Samples) else None

    def mesh(self, positions: Values) -> tuple[Values, Cells] | None:
        return self.placed.points.cells(positions) if self.placed.points else None

    def with_declared_options(self, settings: FitSettings) -> FitSettings:
        """A model is periodic if trajectories say so and it can be, unless the user objects."""
        flag = self.placed.data.find("periodic") if self.layout.history else None
        kind = model_class(settings.model or DEFAULT_MODEL)
        if not (flag and flag.read().all() and kind.can_be_periodic) or self.layout.region:
            return settings
        return settings.model_copy(update={"options": {"periodic": True} | settings.options})

    def task(
        self,
        validation: Pairs | None,
        codec: Codec,
        settings: FitSettings,
        group: ProcessGroup,
        own_loss: Loss | None,
        batch_factor: int,
    ) -> Supervised:
        """Coarser data are interpolated to the model's grid, as they would be for a prediction."""
        rest, frames = (codec, settings, group, own_loss, batch_factor), self.layout.history + 1
        if isinstance(self.found, Samples):
            parts = [self.found, *(self._pairs_in(part, codec) for part in self.coarser)]
            held_out = None
            if validation is not None:
                held_out = _joined([self._pairs_in(validation, codec)], codec)
            return Supervised(_joined(parts, codec), held_out, *rest)
        coarser = (self._series_in(part) for part in self.coarser)
        series = _chained([self.found.checked(frames), *coarser], codec)
        later = None if validation is None else _chained([self._series_in(validation)], codec)
        return Stepwise(series, later, *rest)

    def test(self, data: Pairs, codec: Codec) -> Callable[[Operator], Scores]:
        """What scores a model on test data. Those are checked now, before any time is spent."""
        if isinstance(self.found, Samples):
            return partial(score, samples=self._pairs_in(data, codec).checked(codec.knows_equation))
        return partial(score_rollouts, forecasts=from_the_start(codec, self._series_in(data), None))

    def _pairs_in(self, data: Pairs, codec: Codec) -> Samples:
        collection = open_pairs(data, ragged=bool(self.layout.region))
        return codec.aligned(recall_pairs(collection, self.layout, Reading()))

    def _series_in(self, data: Pairs) -> Trajectories:
        layout, collection = self.layout, open_pairs(data, ragged=bool(self.layout.region))
        placed = Placed.for_model(collection, layout, Reading())
        return recall_trajectories(placed, layout, Reading()).checked(layout.history + 1)


def _joined(parts: Sequence[Samples], codec: Codec) -> Samples:
    """Checked, and all on the model's own grid."""
    layout, count = codec.layout, len(codec.layout.inputs)
    if layout.region:
        return parts[0].checked()
    arrays = []
    for number, (field, *pieces) in enumerate(
        zip(layout.fields, *(p.arrays for p in parts), strict=True)
    ):
        pieces = [_on_own_grid(piece, field, codec, number >= count) for piece in pieces]
        arrays.append(concatenate(pieces, pieces[0].origin, field.key) if pieces[1:] else pieces[0])
    return Samples(tuple(arrays), layout).checked(codec.knows_equation)


def _chained(parts: Sequence[Trajectories], codec: Codec) -> Trajectories:
    layout = codec.layout
    on_own_grid = partial(_on_own_grid, codec=codec)
    members = [
        Trajectory(
            tuple(
                map(partial(on_own_grid, is_target=True), one.fields, layout.targets, strict=True)
            ),
            tuple(map(on_own_grid, one.fixed, layout.inputs[len(layout.targets) :], strict=True)),
        )
        for part in parts
        for one in part.members
    ]
    return replace(parts[0], members=members)


def _on_own_grid(array: Array, field: Field, codec: Codec, is_target: bool = False) -> Array:
    """Interpolated as it is read."""
    layout = codec.layout
    lead, found, grid = layout.locate(field, array.shape, array, codec.takes_any_grid)
    if not field.on_grid or layout.region or grid == layout.grid:
        return array
    if layout.has_gaps:
        raise InputError(f"{array} is on a grid of {grid}; data with masks must share one grid")
    dtype = np.result_type(array.dtype, np.float32)

    def fetch(index: Index) -> Values:
        values = to_tensor(array.read(*index[: len(lead)]))
        fields = values.reshape(-1, *grid, prod(found.after)).movedim(-1, 1)
        if is_target or fields.is_complex():
            fields = codec.regridded(fields, layout.grid, taps=4)
        else:
            fields = codec.regridded_input(fields)
        whole = fields.movedim(1, -1).reshape(*values.shape[: len(lead)], *found.shape(layout.grid))
        return whole.numpy()[(slice(None),) * len(lead) + index[len(lead) :]]

    return Array(array.origin, array.key, (*lead, *found.shape(layout.grid)), dtype, fetch)
