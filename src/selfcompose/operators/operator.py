"""A trained model: physical units in and out, in the layout of the data that it was trained on."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from copy import copy
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_map

from selfcompose.core.errors import ConvergenceError, InputError, keyword
from selfcompose.core.network import Network, Prepared
from selfcompose.core.tensors import Field
from selfcompose.operators.assembly import codec_for
from selfcompose.operators.backbones.architecture import Architecture
from selfcompose.operators.backbones.on_points import OnPoints
from selfcompose.operators.backbones.wrapper import Wrapper
from selfcompose.operators.codec import Packed, Prediction
from selfcompose.operators.data.layout import Layout
from selfcompose.operators.given import as_tensors, asked_positions, with_geometry, with_history
from selfcompose.operators.input_check import InputCheck
from selfcompose.operators.ranges import InputRange
from selfcompose.operators.rollout import TimeStepping, require_steps
from selfcompose.operators.settling import Answer, Calibration, Settling

_UNRELATED = 2.0
"""No bound of a rollout passes this, the greatest relative error between fields of equal size."""


@dataclass(frozen=True)
class Estimate:
    """What `Operator.estimate` returns.

    Attributes:
        prediction: As from calling the model.
        error_bound: On each sample's relative L2 error, as a fraction. It holds for about nine in
            ten samples like the held-out ones. With several targets it bounds the worst. With
            several sources there is an entry for each, and their mean bounds the sample's mean
            error. It is None if the model is not calibrated, like one from release 0.1.
        depth_used: The compositions that each sample was given, in the same shape.

    Example:
        ```python
        import numpy as np

        import selfcompose

        x = np.random.default_rng(0).standard_normal((40, 8, 8))
        model = selfcompose.fit("unet-self", (x, 2 * x), epochs=2, depths="1-2").model
        print(model.estimate(x[:3]).error_bound)
        ```
    """

    prediction: Prediction
    error_bound: Tensor | None
    depth_used: Tensor


class Operator(nn.Module):
    """A trained model, as `fit` and `load` return it. It is an ordinary `torch.nn.Module`.

    It takes its inputs in physical units and in the layout of its training data, with a leading
    axis of samples or as one sample without it. It returns a tensor laid out like its training
    target, or a dictionary of them if it has several targets.

    A mask or the positions of points are its last input. That may be left out if all training
    samples had the same, or if the mask follows from the inputs' gaps. Results are NaN outside it.

    With NumPy arrays as inputs, the result is on the CPU and tracks no gradients, so `np.asarray`
    accepts it. With tensors, or after `model.train()`, it is differentiable.

    Attributes:
        depth: The default number of compositions, which had the least validation error.
        layout: The keys, channels and grid of the training data.

    Example:
        ```python
        import numpy as np

        import selfcompose

        model = selfcompose.load("darcy-rough")
        permeability = np.full((3, 256, 256), 2.0)
        pressure = np.asarray(model(permeability))
        rough_guess = model(permeability, depth=1)
        print(model)
        ```
    """

    target_mean: Tensor | None

    def __init__(
        self,
        layout: Layout,
        architecture: Architecture | None,
        networks: Sequence[Network[Any, Any]],
        served: Sequence[Sequence[int]],
        depth: int,
        input_ranges: Mapping[str, InputRange] | None = None,
        target_mean: Tensor | None = None,
        calibration: Calibration | None = None,
    ) -> None:
        super().__init__()
        self.layout, self.architecture, self.depth = layout, architecture, depth
        self.codec = codec_for(layout, architecture, networks[0])
        self.networks = nn.ModuleList(networks)
        # Weights are right only at the depths that they were trained for.
        self.served = [tuple(depths) for depths in served]
        self.input_ranges, self.calibration = dict(input_ranges or {}), calibration
        self.register_buffer("target_mean", target_mean)

    @property
    def depths(self) -> list[int]:
        """The depths that the model was trained for."""
        return sorted(depth for depths in self.served for depth in depths)

    @property
    def device(self) -> torch.device:
        """Where the weights are."""
        return next(self.buffers()).device

    def forward(
        self,
        *inputs: Field,
        depth: int | None = None,
        tolerance: float | None = None,
        at: Field | None = None,
        extrapolate: bool = False,
    ) -> Prediction:
        """Predict.

        Args:
            inputs: One array for each input of the training data, in that order.
            depth: The number of compositions, if not the model's own. Past the trained depths it
                is a limit, and each sample stops once it has settled.
            tolerance: In place of a depth, stop each sample once its error bound is within this.
            at: For a model on points, other positions to predict at, as (point, axis) or
                (sample, point, axis).
            extrapolate: Accept inputs far outside the range of the training data.

        Raises:
            ConvergenceError: If some sample's bound does not reach `tolerance`.
        """
        if tolerance is None and at is None:
            with self._tracking(inputs):
                coefficient, source = self._packed(inputs, extrapolate)
                solution = self._solver(coefficient, depth)(source and source.values)
                return self._result(solution, source or coefficient, inputs)
        found = self.estimate(
            *inputs, depth=depth, tolerance=tolerance, at=at, extrapolate=extrapolate
        )
        require_within(found.error_bound, tolerance or torch.inf)
        return found.prediction

    def estimate(
        self,
        *inputs: Field,
        depth: int | None = None,
        tolerance: float | None = None,
        at: Field | None = None,
        extrapolate: bool = False,
    ) -> Estimate:
        """Predict, and also give each sample's error bound and the depth that it used.

        The arguments are those of a call. A sample that misses `tolerance` shows it in its bound.
        """
        self.require_reachable(depth, tolerance)
        given = [*inputs, at]
        with self._tracking(given):
            packed = self._packed(inputs, extrapolate)
            found = self.answered(*packed, depth, tolerance, at, extrapolate)
        if self._is_differentiable(given):
            return found
        return replace(found, prediction=tree_map(Tensor.cpu, found.prediction))

    def answered(
        self,
        coefficient: Packed,
        source: Packed | None,
        depth: int | None,
        tolerance: float | None,
        at: Field | None,
        extrapolate: bool,
    ) -> Estimate:
        """Like `estimate`, for inputs that are packed and checked."""
        network, like = self.network(self._trained_depth(depth)), source or coefficient
        medium = network.prepare(coefficient.values)
        if at is not None:
            self.require_other_points()
            assert isinstance(network, OnPoints)
            asked = asked_positions(self.codec, at, coefficient, extrapolate)
            medium = replace(medium, context=network.asked_at(medium.context, asked))
            like = like._replace(grid=asked.shape[1:2])
        answer = self._answer(medium, source and source.values, depth, tolerance)
        bound, used = (found.cpu().view(like.lead) for found in answer[1:])
        prediction = self.codec.named(self.codec.unpack(answer.solution, like))
        return Estimate(prediction, bound if self.calibration else None, used)

    def iterates(self, *inputs: Field, extrapolate: bool = False) -> Iterator[Prediction]:
        """Yield the prediction at each of the model's depths in turn, sharing their work."""
        coefficient, source = self._packed(inputs, extrapolate)
        every = [tuple(range(1, self.depth + 1))]
        for depths in every if self.codec.knows_equation else sorted(self.served):
            with self._tracking(inputs):
                medium = self.network(depths[0]).prepare(coefficient.values)
            solutions = medium.at_depths(source and source.values, depths)
            for _ in depths:
                # The block ends before the yield, or its setting would reach the caller's loop.
                with self._tracking(inputs):
                    result = self._result(next(solutions), source or coefficient, inputs)
                yield result

    def prepare(
        self, *media: Field, depth: int | None = None, extrapolate: bool = False
    ) -> Callable[..., Prediction]:
        """Do the medium's share of the work once, and return a function of the sources.

        Args:
            media: All inputs but the last, which is the source.
            depth: The number of compositions, if not the model's own.
            extrapolate: Accept inputs far outside the range of the training data.
        """
        if not self.codec.has_source:
            return partial(self, *media, depth=depth, extrapolate=extrapolate)
        coefficient = self.codec.coefficient(as_tensors(media, self.layout, self.device))
        self.input_check(extrapolate).add(coefficient).finish()
        solver = self._solver(coefficient, depth)

        def solve(sources: Field) -> Prediction:
            (values,) = as_tensors([sources], self.layout, self.device)
            with self._tracking([*media, sources]):
                source = self.codec.source(values, coefficient)
                self.input_check(extrapolate).add(None, source).finish()
                return self._result(solver(source.values), source, [*media, sources])

        return solve

    def rollout(
        self, *inputs: Field, steps: int, depth: int | None = None, extrapolate: bool = False
    ) -> Prediction:
        """Go on in time from the last frames of some trajectories. It is differentiable.

        Args:
            inputs: Each field's trajectories, shaped (sample, time, *frame), or with time last if
                it was so in training, and perhaps with no axis of samples. Then the fixed inputs.
            steps: How many new frames to return, in the layout of the trajectories.
            depth: The compositions in each step, if not the model's own.
            extrapolate: Accept frames far outside the range of the training data.

        Raises:
            ConvergenceError: If the rollout blows up.
        """
        stepping = self.layout.stepping
        if stepping is None:
            raise InputError("this model was not trained on trajectories, so it takes no steps")
        with self._tracking(inputs):
            arrays = with_history(as_tensors(inputs, self.layout, self.device), self.layout)
            state, _ = self._packed(arrays, extrapolate)
            answers = self.answers(state.values, steps, depth, extrapolate=extrapolate)
            later = zip(*(self.codec.unpack(a.solution, state) for a in answers), strict=True)
            axis = -1 if stepping.time_last else len(state.lead)
            results = [torch.stack(frames, dim=axis) for frames in later]
        return self.codec.named(
            results if self._is_differentiable(inputs) else [x.cpu() for x in results]
        )

    def answers(
        self,
        state: Tensor,
        steps: int,
        depth: int | None = None,
        extrapolate: bool = False,
    ) -> Iterator[Answer]:
        """Yield each step of a rollout from a packed input, with the bound on its error so far."""
        require_steps(steps)
        network, calibration = self.network(self._trained_depth(depth)), self.calibration
        stepping = TimeStepping(
            self.codec, lambda given: self._answer(network.prepare(given), None, depth, None)
        )
        ranges, total = {} if extrapolate else self.input_ranges, torch.zeros(())
        for step, answer in enumerate(stepping.results(state, steps, ranges), start=1):
            total = bound = total + answer.bound
            if calibration and calibration.step_scales:
                bound = (total * calibration.step_scale(step)).clamp(max=_UNRELATED)
            yield answer._replace(bound=bound)

    def resampled(self) -> Operator:
        """The same model for any grid over the same domain, with results on the grid given."""
        model = copy(self)
        model.codec = replace(self.codec, resample=True)
        return model

    def network(self, depth: int) -> Network[Any, Any]:
        """The network that serves a depth. Its fields are shaped (sample, channel, *grid)."""
        for network, depths in zip(self.networks, self.served, strict=True):
            if depth in depths or (self.codec.knows_equation and self.depth in depths):
                assert isinstance(network, Network)
                return network
        raise InputError(
            f"depth {depth} was not trained; this model has depths "
            f"{', '.join(map(str, self.depths))}. To add deeper ones, train again with "
            f"{keyword('resume', True)} and {keyword('depths')}"
        )

    def settling(self, depth: int) -> Settling:
        """What composes the weights that serve a trained depth, sample by sample."""
        depths = next(depths for depths in self.served if depth in depths)
        # A solver's changes vanish while the error of its discretisation remains.
        has_changes = len(depths) > 1 and not self.codec.knows_equation
        can_drop = self.architecture is not None and not self.codec.separate_source
        can_drop &= not (self.codec.knows_equation or self.network(depth).fixed_depth)
        can_drop &= not isinstance(self.network(depth), Wrapper)
        targets, gaps = self.codec.target_channels, self.layout.has_gaps
        return Settling(depths, targets, gaps, self.calibration, has_changes, can_drop)

    def input_check(self, extrapolate: bool) -> InputCheck:
        """What refuses inputs far outside the training data."""
        return InputCheck(self.codec, self.input_ranges, extrapolate)

    def require_other_points(self) -> None:
        """Refuse to be asked for other points than the inputs', unless the model can do that."""
        if not isinstance(self.network(self.depth), OnPoints):
            raise InputError(
                f"{keyword('at')} needs a named model that was trained on pairs with "
                f"{keyword('points')}; a rollout goes on at whichever points it starts from"
            )

    def require_reachable(self, depth: int | None, tolerance: float | None) -> None:
        """Refuse a depth or a tolerance that no input could be predicted with."""
        if tolerance is None:
            self.network(self._trained_depth(depth))
        elif depth is not None:
            raise InputError(f"give {keyword('depth')} or {keyword('tolerance')}, not both")
        elif self.layout.history:
            raise InputError(
                f"a rollout's error grows with its steps, so it takes no {keyword('tolerance')}; "
                f"choose a {keyword('depth')}, and read the bound of each step"
            )
        elif not 0 < tolerance < 1:
            raise InputError(f"{keyword('tolerance')} is a relative error, between 0 and 1")
        elif self.calibration is None:
            raise InputError(
                f"{keyword('tolerance')} needs error bounds, and this model has none, since it is "
                f"unfinished or from release 0.1. Train it on with {keyword('start')} to get them"
            )

    def _trained_depth(self, depth: int | None) -> int:
        """A depth past all trained ones is served by the weights of the best."""
        is_beyond = depth is not None and depth > self.depths[-1] and not self.codec.knows_equation
        return self.depth if depth is None or (is_beyond and self._composes) else depth

    @property
    def _composes(self) -> bool:
        return not self.network(self.depth).fixed_depth

    def _solver(self, coefficient: Packed, depth: int | None) -> Callable[[Tensor | None], Tensor]:
        """From sources to solutions, where no bound is wanted."""
        trained = self._trained_depth(depth)
        medium = self.network(trained).prepare(coefficient.values)
        if depth in (None, trained):
            return partial(medium, depth=trained)
        return lambda source: self._answer(medium, source, depth, None).solution

    def _answer(
        self,
        medium: Prepared[Any, Any],
        source: Tensor | None,
        depth: int | None,
        tolerance: float | None,
    ) -> Answer:
        trained = self._trained_depth(depth)
        if trained not in self.depths:
            # A solver only gains from depth, so the bound of the next shallower one holds.
            known = [d for d in self.depths if d < trained] if self.calibration else []
            solution = medium(source, depth=trained)
            scale = self.calibration.scales[known[-1]] if self.calibration and known else torch.inf
            ones = torch.ones(len(solution), dtype=torch.long)
            return Answer(solution, scale * ones.double(), trained * ones)
        settling = self.settling(trained)
        if tolerance is not None:
            return settling.within(medium, source, tolerance)
        if depth in (None, trained) or trained != settling.depths[-1]:
            return settling.at(medium, source, trained)
        return settling.beyond(medium, source, depth or trained)

    def __repr__(self) -> str:
        name = self.architecture.name if self.architecture else "your own network"
        count = sum(weight.numel() for weight in self.network(self.depth).parameters())
        return (
            f"Operator({name}, {count:,} parameters, depth {self.depth} of {self.depths}: "
            f"{self.layout.describe()})"
        )

    def _packed(self, inputs: Sequence[Field], extrapolate: bool) -> tuple[Packed, Packed | None]:
        """The coefficient and the source, checked."""
        tensors = as_tensors(inputs, self.layout, self.device)
        packed = self.codec.inputs(with_geometry(tensors, self.layout, self.device))
        self.input_check(extrapolate).add(*packed).finish()
        return packed

    def _is_differentiable(self, inputs: Sequence[Field | None]) -> bool:
        return self.training or any(isinstance(array, Tensor) for array in inputs)

    def _tracking(self, inputs: Sequence[Field | None]) -> torch.set_grad_enabled:
        return torch.set_grad_enabled(torch.is_grad_enabled() and self._is_differentiable(inputs))

    def _result(self, solution: Tensor, like: Packed, inputs: Sequence[Field | None]) -> Prediction:
        solution = solution if self._is_differentiable(inputs) else solution.cpu()
        return self.codec.named(self.codec.unpack(solution, like))


def require_within(bounds: Tensor | None, tolerance: float, outcome: str = "") -> None:
    """Raise if any error bound is above the tolerance. `outcome` ends the message."""
    if bounds is not None and (missed := int((bounds > tolerance).sum())):
        raise ConvergenceError(
            f"{missed} of {bounds.numel()} samples do not reach the tolerance of {tolerance:.3g}; "
            f"their error bounds are up to {bounds.max():.3g}{outcome}"
        )
