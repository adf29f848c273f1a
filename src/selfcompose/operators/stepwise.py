"""The task of learning a time step from trajectories. A model is judged by its rollouts."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from selfcompose.core.errors import ConvergenceError
from selfcompose.core.network import Network
from selfcompose.io.meshes import MeshOf
from selfcompose.operators.backbones.stepper import Stepper
from selfcompose.operators.calibration import step_scales
from selfcompose.operators.codec import Batch, Codec
from selfcompose.operators.data.samples import Item
from selfcompose.operators.data.trajectories import Trajectories
from selfcompose.operators.data.windows import Windows, held_out
from selfcompose.operators.forecasts import Forecasts
from selfcompose.operators.operator import Operator
from selfcompose.operators.rollout import TimeStepping
from selfcompose.operators.rollout_scores import score_rollouts
from selfcompose.operators.scores import Scores
from selfcompose.operators.settings import FitSettings
from selfcompose.operators.settling import Calibration
from selfcompose.operators.statistics import Moments, nonzero
from selfcompose.operators.supervised import Loss, Supervised
from selfcompose.training.distributed import ProcessGroup, Shard

_CHECKED_ROLLOUTS, _CHECKED_STEPS = 16, 10
"""Each check rolls out from so many held-out windows, for at most so many steps."""
_FINAL_ROLLOUTS, _FINAL_STEPS = 32, 30
"""The same for the report and for calibrating the bounds, which happen once."""
_LOST = 2.0
"""A rollout's error counts up to this, so that blowing up early in training is merely bad."""
_PUSHED_SHARE = 0.25
"""In this share of the steps, the last frame of the history is the model's own prediction.

That is the pushforward trick (Brandstetter et al., 2022). The model learns to damp its own errors.
"""
_MEASURED_WINDOWS = 512
"""So many windows show the size of a step's change, and whether it keeps the mean."""
_CONSERVED = 1e-3
"""A mean counts as kept if it moves by less than this share of a point's typical change."""


class Stepwise(Supervised):
    def __init__(
        self,
        series: Trajectories,
        validation: Trajectories | None,
        codec: Codec,
        settings: FitSettings,
        group: ProcessGroup,
        own_loss: Loss | None = None,
        batch_factor: int = 1,
    ) -> None:
        if validation is None:
            series, validation = held_out(
                series, settings.validation_share, settings.max_validation, settings.seed
            )
        self.windows = Windows.of(series)
        self.long_rollouts = Forecasts.sampled(codec, validation, _FINAL_ROLLOUTS, _FINAL_STEPS)
        self.rollouts = Forecasts.sampled(codec, validation, _CHECKED_ROLLOUTS, _CHECKED_STEPS)
        pairs = (
            codec.aligned([*windows.inputs(), *windows.targets()])
            for windows in (self.windows, Windows.of(validation).spread(settings.max_validation))
        )
        super().__init__(next(pairs), next(pairs), codec, settings, group, own_loss, batch_factor)
        self.independent = len(series.members)

    def normalise(self, network: Network[Any, Any], example: Batch) -> None:
        """The inner network's output is the change, so that sets its unit."""
        assert isinstance(network, Stepper)
        super().normalise(network, example)
        changes, means = Moments(), Moments()
        rows = np.linspace(0, len(self.windows) - 1, _MEASURED_WINDOWS).astype(int)
        for items in self.samples.batches(np.unique(rows).tolist()):
            state, _, frame = self.read(items)
            change = frame - state[:, self.codec.last_frame]
            changes.add(change)
            means.add(change.nanmean(dim=tuple(range(2, change.ndim)), keepdim=True))
        # A field that never changes keeps a scale of zero, and so stays as it is.
        network.units.solution.set(changes.mean, changes.deviation)
        # A mean over points depends on where they lie, so no equation keeps it.
        if self.codec.layout.region is None:
            network.conserved.copy_(means.magnitude < _CONSERVED * nonzero(changes.magnitude))

    def batch(
        self, network: Network[Any, Any], items: Sequence[Item], depth: int, chance: float
    ) -> Batch:
        state, source, frame = self.read(items)
        if chance >= _PUSHED_SHARE:
            return state, source, frame
        # Windows are in order, so the one before is a step earlier, except at a trajectory's start.
        has_past = [bool(self.windows.places[row, 1]) for row, _ in items]
        before = [(row - past, run) for (row, run), past in zip(items, has_past, strict=True)]
        earlier = self.read(before)[0]
        with torch.no_grad():
            pushed = self.codec.shifted(earlier, network(earlier, depth=depth))
        torch.clear_autocast_cache()
        is_pushed = torch.tensor(has_past, device=self.device).view(-1, *[1] * (state.ndim - 1))
        return pushed.where(is_pushed, state), source, frame

    def errors(
        self, network: Network[Any, Any], depths: Sequence[int], shard: Shard
    ) -> list[float]:
        """The mean over the steps of the rollouts."""
        rows, weight = shard.of(range(len(self.rollouts.starts)))
        errors = []
        for items in self.rollouts.starts.batches(rows):
            state = self.rollouts.state(items, self.device)
            runs = [self._frames(network, depth, state) for depth in depths]
            for step, frames in enumerate(zip(*runs, strict=True), start=1):
                truth = self.rollouts.truth(items, step, self.device)
                errors.append(self.weighted.relative_l2(frames, truth))
        return (weight * torch.cat(errors).nan_to_num(_LOST).clamp(max=_LOST).mean(dim=0)).tolist()

    def _frames(self, network: Network[Any, Any], depth: int, state: Tensor) -> Iterator[Tensor]:
        stepping = TimeStepping(self.codec, lambda given: (network(given, depth=depth),))
        return (frame for (frame,) in stepping.results(state, self.rollouts.steps))

    def calibration(self, model: Operator) -> Calibration | None:
        """That of single steps, and then how their bounds add up."""
        model.calibration = single = super().calibration(model)
        scales = step_scales(model, self.long_rollouts) if single else ()
        return single and single.model_copy(update={"step_scales": scales})

    def rollout_scores(self, model: Operator) -> Scores:
        try:
            return score_rollouts(model, self.long_rollouts)
        except ConvergenceError as error:
            raise ConvergenceError(
                f"on held-out frames, {error}. The model is saved, but needs more time or data"
            ) from None

    def draw(self, folder: Path, model: Operator, rollout: Scores | None, mesh: MeshOf) -> None:
        from selfcompose.operators.rollout_pictures import animate, draw_rollout_scores

        assert rollout is not None
        draw_rollout_scores(folder / "rollout.png", rollout)
        animate(folder / "rollout.gif", model, self.long_rollouts, mesh)
        super().draw(folder, model, rollout, mesh)
