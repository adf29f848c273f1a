"""What `fit` finds in its data: pairs to map, or trajectories to step along."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

from selfcompose.catalogue import DEFAULT_MODEL, model_class
from selfcompose.io.arrays import Array
from selfcompose.io.reading import Collection
from selfcompose.operators.codec import Codec
from selfcompose.operators.data.keys import choose_keys, recall_pairs
from selfcompose.operators.data.layout import Layout, infer_layout
from selfcompose.operators.data.samples import Samples
from selfcompose.operators.data.torch_dataset import Pairs, open_pairs
from selfcompose.operators.data.trajectories import (
    Trajectories,
    find_trajectories,
    recall_trajectories,
)
from selfcompose.operators.evaluation import score
from selfcompose.operators.operator import Operator
from selfcompose.operators.rollout_scores import from_the_start, score_rollouts
from selfcompose.operators.scores import Scores
from selfcompose.operators.settings import FitSettings
from selfcompose.operators.stepwise import Stepwise
from selfcompose.operators.supervised import Loss, Supervised
from selfcompose.training.distributed import ProcessGroup


@dataclass(frozen=True)
class Lesson:
    layout: Layout
    arrays: Sequence[Array] = ()
    """The inputs and then the targets of pairs."""
    series: Trajectories | None = None
    is_periodic: bool = False
    """Whether the file says so."""

    @classmethod
    def of(cls, data: Collection, settings: FitSettings) -> Lesson:
        if series := find_trajectories(data, settings):
            flag = data.find("periodic")
            return cls(series.layout, series=series, is_periodic=bool(flag and flag.read().all()))
        inputs, targets = choose_keys(data, settings)
        return cls(infer_layout(inputs, targets, settings), [*inputs, *targets])

    def with_declared_options(self, settings: FitSettings) -> FitSettings:
        """A model is periodic if the data are and it can be, unless the user says otherwise."""
        if not (self.is_periodic and model_class(settings.model or DEFAULT_MODEL).can_be_periodic):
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
        rest = codec, settings, group, own_loss, batch_factor
        if self.series is None:
            held_out = None if validation is None else self._samples(validation, codec)
            return Supervised(codec.samples(self.arrays), held_out, *rest)
        series = self.series.checked(self.layout.history + 1)
        return Stepwise(series, None if validation is None else self._series(validation), *rest)

    def test(self, data: Pairs, codec: Codec) -> Callable[[Operator], Scores]:
        """What scores a model on test data. Those are checked now, before any time is spent."""
        if self.series is None:
            return partial(score, samples=self._samples(data, codec))
        return partial(score_rollouts, forecasts=from_the_start(codec, self._series(data), None))

    def _samples(self, data: Pairs, codec: Codec) -> Samples:
        return codec.samples(recall_pairs(open_pairs(data), self.layout))

    def _series(self, data: Pairs) -> Trajectories:
        return recall_trajectories(open_pairs(data), self.layout).checked(self.layout.history + 1)
