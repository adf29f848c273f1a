"""A trained model: physical units in and out, in the layout of the data that it was trained on."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from copy import copy
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from selfcompose.core.errors import InputError, keyword
from selfcompose.core.network import Network
from selfcompose.core.tensors import Field, to_tensor
from selfcompose.operators.backbones.architecture import Architecture
from selfcompose.operators.codec import Codec, Packed, Prediction
from selfcompose.operators.data.layout import Layout
from selfcompose.operators.ranges import InputRange, extremes


def codec_for(
    layout: Layout, architecture: Architecture | None, network: nn.Module | None
) -> Codec:
    """A user's own network keeps its source apart if its backbone prepares the coefficient."""
    if architecture is None:
        return Codec(layout, hasattr(getattr(network, "backbone", None), "prepare"))
    return Codec(
        layout,
        architecture.separate_source,
        architecture.any_grid,
        architecture.knows_equation,
        architecture.periodic,
    )


class Operator(nn.Module):
    """A trained model, as `fit` and `load` return it. It is an ordinary `torch.nn.Module`.

    It takes its inputs in physical units and in the layout of its training data, with a leading
    axis of samples or as one sample without it. It returns a tensor laid out like its training
    target, or a dictionary of them if it has several targets.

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
    ) -> None:
        super().__init__()
        self.layout, self.architecture, self.depth = layout, architecture, depth
        self.codec = codec_for(layout, architecture, networks[0])
        self.networks = nn.ModuleList(networks)
        # Weights are right only at the depths that they were trained for.
        self.served = [tuple(depths) for depths in served]
        self.input_ranges = dict(input_ranges or {})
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
        self, *inputs: Field, depth: int | None = None, extrapolate: bool = False
    ) -> Prediction:
        """Predict.

        Args:
            inputs: One array for each input of the training data, in that order.
            depth: The number of compositions, if not the model's own.
            extrapolate: Accept inputs far outside the range of the training data.
        """
        depth = self.depth if depth is None else depth
        with self._tracking(inputs):
            coefficient, source = self.codec.inputs(self._tensors(inputs, extrapolate))
            medium = self.network(depth).prepare(coefficient.values)
            solution = medium(source and source.values, depth=depth)
            return self._result(solution, source or coefficient, inputs)

    def iterates(self, *inputs: Field, extrapolate: bool = False) -> Iterator[Prediction]:
        """Yield the prediction at each of the model's depths in turn, sharing their work."""
        coefficient, source = self.codec.inputs(self._tensors(inputs, extrapolate))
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
        depth = self.depth if depth is None else depth
        coefficient = self.codec.coefficient(self._tensors(media, extrapolate))
        medium = self.network(depth).prepare(coefficient.values)

        def solve(sources: Field) -> Prediction:
            (values,) = self._tensors([sources], extrapolate, first=len(media))
            with self._tracking([*media, sources]):
                source = self.codec.source(values, coefficient)
                return self._result(medium(source.values, depth=depth), source, [*media, sources])

        return solve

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

    def __repr__(self) -> str:
        name = self.architecture.name if self.architecture else "your own network"
        count = sum(weight.numel() for weight in self.network(self.depth).parameters())
        return (
            f"Operator({name}, {count:,} parameters, depth {self.depth} of {self.depths}: "
            f"{self.layout.describe()})"
        )

    def _tensors(self, arrays: Sequence[Field], extrapolate: bool, first: int = 0) -> list[Tensor]:
        tensors = [to_tensor(array, self.device) for array in arrays]
        # A program that is being traced cannot branch on its values.
        if extrapolate or torch.compiler.is_compiling():
            return tensors
        for field, values in zip(self.layout.inputs[first:], tensors, strict=False):
            if known := self.input_ranges.get(field.key):
                found = extremes(self.codec.pack(field, values).values)
                known.require_near(field.key, found)
                known.require_not_faint(field.key, found)
        return tensors

    def _is_differentiable(self, inputs: Sequence[Field]) -> bool:
        return self.training or any(isinstance(array, Tensor) for array in inputs)

    def _tracking(self, inputs: Sequence[Field]) -> torch.set_grad_enabled:
        return torch.set_grad_enabled(torch.is_grad_enabled() and self._is_differentiable(inputs))

    def _result(self, solution: Tensor, like: Packed, inputs: Sequence[Field]) -> Prediction:
        solution = solution if self._is_differentiable(inputs) else solution.cpu()
        return self.codec.named(self.codec.unpack(solution, like))
