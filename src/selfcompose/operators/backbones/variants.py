"""Two variants of the paper's composition, which several backbones share."""

from torch import Tensor, nn

from selfcompose.core.composition import Medium, SelfComposing
from selfcompose.core.errors import InputError

type _FedState = tuple[Tensor | None, Tensor]
"""The hidden state, which is None before the first composition, and the lifted input."""


class InputFed(SelfComposing[_FedState]):
    """Adds the lifted input to the state before each composition.

    An iterative solver never loses sight of its right-hand side. Without this, the state must
    carry the input itself, and one set of weights cannot serve every depth. Deep equilibrium
    models call it input injection (Bai et al., 2019).
    """

    def start(self, medium: Medium, source: Tensor | None) -> _FedState:
        return None, self.lifted(medium, source)

    def step(self, medium: Medium, state: _FedState) -> _FedState:
        hidden, lifted = state
        return self.backbone(lifted if hidden is None else hidden + lifted), lifted

    def read(self, medium: Medium, state: _FedState) -> Tensor:
        return self.projected(medium, state[0])


class Unshared(SelfComposing[tuple[Tensor, int]]):
    """An ordinary deep network, in which each layer has weights of its own.

    The state is the hidden field, and the number of layers that it has passed.
    """

    backbone: nn.ModuleList
    fixed_depth = True

    def __init__(self, lift: nn.Module, blocks: list[nn.Module], project: nn.Module) -> None:
        super().__init__(lift, nn.ModuleList(blocks), project, depth=len(blocks))

    def start(self, medium: Medium, source: Tensor | None) -> tuple[Tensor, int]:
        return self.lifted(medium, source), 0

    def step(self, medium: Medium, state: tuple[Tensor, int]) -> tuple[Tensor, int]:
        hidden, layer = state
        if layer >= len(self.backbone):
            raise InputError(f"this model has {len(self.backbone)} layers and cannot go deeper")
        return self.backbone[layer](hidden), layer + 1

    def read(self, medium: Medium, state: tuple[Tensor, int]) -> Tensor:
        return self.projected(medium, state[0])
