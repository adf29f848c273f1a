"""The paper's V-cycle of adaptive convolutions (sections 4.2 and 4.3), linear in the source."""

from typing import ClassVar, NamedTuple

import torch
from pydantic import Field
from torch import Tensor, nn

from selfcompose.core.composition import Medium, SelfComposing
from selfcompose.core.errors import InputError
from selfcompose.operators.backbones.architecture import Problem
from selfcompose.operators.backbones.multilevel import Multilevel
from selfcompose.operators.layers.adaconv import AdaConv
from selfcompose.operators.layers.convolution import (
    Convolution,
    Pointwise,
    Prolongation,
    Readout,
    average_down,
)

type Gates = list[tuple[Tensor, Tensor]]
"""The gates of the operator and of the smoother on each level, finest first."""


class State(NamedTuple):
    """The iterate u of a system A u = f, and its right-hand side, in hidden channels."""

    u: Tensor | None
    """None stands for zero, and saves applying the operator to it."""
    f: Tensor


class VCycle(nn.Module):
    """One level and those below it. `widths` has the channels of each, finest first."""

    def __init__(
        self, dims: int, medium: int, widths: list[int], coarsest_sweeps: int, is_complex: bool
    ) -> None:
        super().__init__()
        width, *coarser = widths
        self.coarsest_sweeps = coarsest_sweeps
        self.operator = AdaConv(dims, medium, width, is_complex=is_complex)
        self.smoother = AdaConv(dims, medium, width, is_complex=is_complex, initial_gate=0.5)
        self.below: VCycle | None = None
        if coarser:
            self.restrict = Convolution(dims, width, coarser[0], stride=2, is_complex=is_complex)
            self.prolong = Prolongation(dims, coarser[0], width, 3, is_complex=is_complex)
            self.below = VCycle(dims, medium, coarser, coarsest_sweeps, is_complex)

    def prepare(self, medium: Tensor) -> Gates:
        gates = [(self.operator.gate(medium), self.smoother.gate(medium))]
        if self.below is None:
            return gates
        return gates + self.below.prepare(average_down(medium, self.restrict.periodic))

    def forward(self, state: State, gates: Gates) -> State:
        u, f = state
        residual, u = self._smooth(u, f, gates)
        if self.below is None:
            for _ in range(self.coarsest_sweeps - 1):
                _, u = self._smooth(u, f, gates)
            return State(u, f)
        # Equation 51 restricts the residual from before the smoothing, not after it.
        error = self.below(State(None, self.restrict(residual)), gates[1:]).u
        _, u = self._smooth(u + self.prolong(error, f.shape[2:]), f, gates)
        return State(u, f)

    def _smooth(self, u: Tensor | None, f: Tensor, gates: Gates) -> tuple[Tensor, Tensor]:
        """Equations 49 and 50: the residual, and the iterate after smoothing it."""
        operator_gate, smoother_gate = gates[0]
        residual = f if u is None else f - self.operator(operator_gate, u)
        correction = self.smoother(smoother_gate, residual)
        return residual, correction if u is None else u + correction


class SourceDriven(SelfComposing[tuple[State, Tensor]]):
    """Starts from u = 0. With no source given, the source is one everywhere."""

    adds_source = False

    def start(self, medium: Medium, source: Tensor | None) -> tuple[State, Tensor]:
        if source is None:
            source = torch.ones_like(medium.coefficient[:, :1])
        return State(None, self.lifted(medium, source)), source

    def step(self, medium: Medium, state: tuple[State, Tensor]) -> tuple[State, Tensor]:
        return self.backbone(state[0], medium.prepared), state[1]

    def read(self, medium: Medium, state: tuple[State, Tensor]) -> Tensor:
        solution = self.projected(medium, state[0].u)
        return solution + state[1] if self.adds_source else solution


class AdaConvMG(Multilevel):
    name: ClassVar[str] = "adaconv-mg"
    separate_source: ClassVar[bool] = True
    linear_in_source: ClassVar[bool] = True
    width: int = Field(24, ge=2, le=1024, multiple_of=2)
    coarsest_sweeps: int = Field(2, ge=1)
    growing: bool = False
    """Level l has (l + 1) * width channels."""
    add_source: bool = False
    """Learn the difference from the source, as when that is the field in water."""

    def build(self, problem: Problem) -> SelfComposing:
        dims, is_complex = problem.dims, problem.is_complex
        if self.add_source and problem.sources != problem.outputs:
            raise InputError("add_source needs a source with the target's channels")
        levels = range(self.levels_on(problem.grid))
        widths = [self.width * (1 + level * self.growing) for level in levels]
        network = SourceDriven(
            Pointwise(dims, problem.sources or 1, self.width, bias=False, is_complex=is_complex),
            VCycle(dims, problem.inputs, widths, self.coarsest_sweeps, is_complex),
            Readout(dims, self.width, problem.outputs, bias=False, is_complex=is_complex),
        )
        network.adds_source = self.add_source
        return network
