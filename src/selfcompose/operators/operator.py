"""A trained model: physical units, in the layout of the data that it was trained on."""

from collections.abc import Callable, Iterator, Sequence
from copy import copy
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from selfcompose.core.errors import InputError
from selfcompose.core.network import Network
from selfcompose.core.tensors import to_tensor
from selfcompose.operators.backbones.architecture import Architecture
from selfcompose.operators.codec import Codec, Packed
from selfcompose.operators.data.layout import Layout


def codec_for(
    layout: Layout, architecture: Architecture | None, network: nn.Module | None
) -> Codec:
    """A user's own network keeps its source apart when its backbone prepares the coefficient."""
    if architecture is not None:
        return Codec(
            layout,
            architecture.separate_source,
            architecture.any_grid,
            architecture.knows_equation,
            architecture.periodic,
        )
    return Codec(layout, hasattr(getattr(network, "backbone", None), "prepare"))


class Operator(nn.Module):
    """Networks that each serve some depths. Weights are right only where they were trained.

    Inputs are arrays or tensors, with a leading sample axis or as one sample without it.
    """

    def __init__(
        self,
        layout: Layout,
        architecture: Architecture | None,
        networks: Sequence[Network[Any, Any]],
        served: Sequence[Sequence[int]],
        depth: int,
    ) -> None:
        super().__init__()
        self.layout, self.architecture = layout, architecture
        self.codec = codec_for(layout, architecture, networks[0])
        self.networks = nn.ModuleList(networks)
        self.served = [tuple(depths) for depths in served]
        self.depth = depth
        """The default, which had the least validation error."""

    @property
    def depths(self) -> list[int]:
        return sorted(depth for depths in self.served for depth in depths)

    @property
    def device(self) -> torch.device:
        return next(self.buffers()).device

    def resampled(self) -> Operator:
        """The same model for any grid over the same domain, with results on the grid given."""
        model = copy(self)
        model.codec = replace(self.codec, resample=True)
        return model

    def network(self, depth: int) -> Network[Any, Any]:
        for network, depths in zip(self.networks, self.served, strict=True):
            if depth in depths or (self.codec.knows_equation and self.depth in depths):
                assert isinstance(network, Network)
                return network
        raise InputError(
            f"depth {depth} was not trained; this model has depths "
            f"{', '.join(map(str, self.depths))} (train --resume --depths adds deeper ones)"
        )

    def forward(self, *inputs: Any, depth: int | None = None) -> Tensor:
        depth = self.depth if depth is None else depth
        coefficient, source = self._pack(inputs)
        solution = self.network(depth)(coefficient.values, source and source.values, depth=depth)
        return self.codec.unpack(solution, source or coefficient)

    def iterates(self, *inputs: Any) -> Iterator[Tensor]:
        """The solution at each depth that the model has, in turn."""
        coefficient, source = self._pack(inputs)
        every = [tuple(range(1, self.depth + 1))]
        for depths in every if self.codec.knows_equation else sorted(self.served):
            medium = self.network(depths[0]).prepare(coefficient.values)
            for solution in medium.at_depths(source and source.values, depths):
                yield self.codec.unpack(solution, source or coefficient)

    def prepare(self, *media: Any, depth: int | None = None) -> Callable[..., Tensor]:
        """Do the medium's share of the work once. Call the result with the sources."""
        if not self.codec.has_source:
            return partial(self, *media, depth=depth)
        depth = self.depth if depth is None else depth
        coefficient = self.codec.coefficient([to_tensor(array, self.device) for array in media])
        medium = self.network(depth).prepare(coefficient.values)

        def solve(sources: Any) -> Tensor:
            source = self.codec.source(to_tensor(sources, self.device), coefficient)
            return self.codec.unpack(medium(source.values, depth=depth), source)

        return solve

    def _pack(self, inputs: Sequence[Any]) -> tuple[Packed, Packed | None]:
        return self.codec.inputs([to_tensor(array, self.device) for array in inputs])
