"""The self-composing operator of the paper's equation 7: project ∘ backbone ∘ ... ∘ lift."""

from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from selfcompose.core.errors import InputError
from selfcompose.core.network import Network


class Medium(NamedTuple):
    """The context of a `SelfComposing` network."""

    coefficient: Tensor
    """Normalised, and in the precision of the weights."""
    prepared: Any
    """What the backbone's own `prepare` returned, if it has one."""
    dtype: torch.dtype
    """The precision in which solutions are returned."""


class SelfComposing[State = Any](Network[Medium, State]):
    """One backbone, applied `depth` times between a lift and a projection.

    Any module can be the backbone. Each composition is `backbone(state)`. If the backbone has a
    method `prepare(coefficient)`, that runs once, and each composition is
    `backbone(state, prepared)`. The lift gets the source if there is one, and else the coefficient.

    Args:
        lift: From an input, shaped (sample, channel, *grid), to the first state.
        backbone: From one state to the next.
        project: From a state to the solution, shaped (sample, channel, *grid).
        depth: The number of compositions, unless a call asks for another.

    Example:
        ```python
        import torch
        from torch import nn

        import selfcompose

        block = nn.Sequential(nn.Conv2d(8, 8, 3, padding=1), nn.GELU())
        network = selfcompose.SelfComposing(nn.Conv2d(1, 8, 1), block, nn.Conv2d(8, 1, 1))
        assert network(torch.randn(5, 1, 16, 16), depth=3).shape == (5, 1, 16, 16)
        ```
    """

    def __init__(
        self, lift: nn.Module, backbone: nn.Module, project: nn.Module, depth: int = 4
    ) -> None:
        super().__init__(depth)
        self.lift, self.backbone, self.project = lift, backbone, project
        self.encoding: nn.Module = nn.Identity()
        """May add channels to the normalised coefficient, such as the position."""

    def context(self, coefficient: Tensor) -> Medium:
        normalised = self.encoding(self.units.coefficient.normalise(coefficient, self.dtype))
        prepare = getattr(self.backbone, "prepare", None)
        dtype = torch.promote_types(coefficient.dtype, self.dtype)
        return Medium(normalised, prepare(normalised) if prepare else None, dtype)

    def start(self, medium: Medium, source: Tensor | None) -> State:
        return self.lifted(medium, source)

    def step(self, medium: Medium, state: State) -> State:
        if hasattr(self.backbone, "prepare"):
            return self.backbone(state, medium.prepared)
        return self.backbone(state)

    def read(self, medium: Medium, state: State) -> Tensor:
        return self.projected(medium, state)

    def lifted(self, medium: Medium, source: Tensor | None) -> Any:
        """The lift of the normalised input."""
        if source is None:
            return self.lift(medium.coefficient)
        if not hasattr(self.backbone, "prepare"):
            raise InputError(
                "with a source, only the backbone's method `prepare` would see the coefficient, "
                "and it has none; join the source to the coefficient along the channel axis"
            )
        return self.lift(self.units.source.normalise(source, self.dtype))

    def projected(self, medium: Medium, hidden: object) -> Tensor:
        """The projection of a hidden state, in physical units."""
        return self.units.solution.restore(self.project(hidden), medium.dtype)
