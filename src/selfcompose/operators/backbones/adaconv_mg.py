"""The paper's V-cycle of adaptive convolutions (sections 4.2 and 4.3), linear in the source.

The paper's text leaves open what the cycle's right-hand side is. In the literal form it is the
lifted source. In the scattering form it is the contrast times the total field so far, so that each
composition adds one more order of scattering.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, ClassVar, NamedTuple, Self

import torch
from pydantic import Field
from torch import Tensor, nn

from selfcompose.core.composition import Medium, SelfComposing
from selfcompose.core.errors import InputError
from selfcompose.core.network import Network
from selfcompose.operators.backbones.multilevel import Multilevel
from selfcompose.operators.backbones.problem import Problem
from selfcompose.operators.layers.adaconv import AdaConv, Linear, gated
from selfcompose.operators.layers.contrast import Contrast
from selfcompose.operators.layers.convolution import (
    Convolution,
    Prolongation,
    Readout,
    average_down,
    interleaved,
    separated,
)

_LITERAL_WIDTH, _SCATTERING_WIDTH = 24, 8
"""The default channels of the finest level. The first is the paper's."""
_SCATTERING_GROWTH = (1, 2, 4, 6, 8, 12, 16)
"""Each level's channels in the scattering form, as multiples of the finest level's.

A coarse level has too few points to hold a wave, so it holds an envelope for each direction. The
directions that it needs double as the grid halves, as in the fast multipole method.
"""
_SCATTERING_COARSEST_SIDE = 8
"""A still coarser level slowed training in trials on generated ultrasound data."""


class Level(NamedTuple):
    """One level of the cycle in a batch of media, and those below it."""

    operator: Linear
    before: Sequence[Linear]
    """The smoother of each step before the coarse correction. There is at least one."""
    after: Sequence[Linear] = ()
    coarse: tuple[Linear, Level, Callable[[Tensor, torch.Size], Tensor]] | None = None
    """The restriction, the next level and the prolongation."""
    renews_residual: bool = False
    """Classical multigrid restricts the residual that smoothing leaves. Equation 51 saves that
    product, and restricts the one from before."""

    def cycle(self, u: Tensor | None, f: Tensor) -> Tensor:
        """Improve the iterate u of A u = f, by equations 49 to 51. None stands for zero."""
        for smoother in self.before:
            residual = f if u is None else f - self.operator(u)
            u = smoother(residual) if u is None else u + smoother(residual)
        assert u is not None
        if self.coarse is not None:
            restrict, below, prolong = self.coarse
            if self.renews_residual:
                residual = f - self.operator(u)
            u = u + prolong(below.cycle(None, restrict(residual)), f.shape[2:])
        for smoother in self.after:
            u = u + smoother(f - self.operator(u))
        return u


class VCycle(nn.Module):
    """The weights of one level and those below it. `widths` has their channels, finest first."""

    def __init__(
        self,
        dims: int,
        medium: int,
        widths: list[int],
        coarsest_sweeps: int,
        is_complex: bool,
        scatters: bool = False,
    ) -> None:
        super().__init__()
        width, *coarser = widths
        self.coarsest_sweeps = coarsest_sweeps
        layer = partial(AdaConv, dims, medium, width, is_complex=is_complex, shifts_phase=scatters)
        self.operator, self.smoother = layer(), layer(initial_gate=0.5)
        self.below: VCycle | None = None
        if coarser:
            size = 4 if scatters else 3
            self.restrict = Convolution(
                dims, width, coarser[0], size, stride=2, is_complex=is_complex
            )
            self.prolong = Prolongation(dims, coarser[0], width, size, is_complex=is_complex)
            self.below = VCycle(dims, medium, coarser, coarsest_sweeps, is_complex, scatters)

    def prepare(self, medium: Tensor) -> Level:
        operator, smoother = self.operator.prepare(medium), self.smoother.prepare(medium)
        if self.below is None:
            return Level(operator, [smoother] * self.coarsest_sweeps)
        restrict, prolong = (partial(x, kernel=x.kernel()) for x in (self.restrict, self.prolong))
        coarse = average_down(medium, self.restrict.periodic, self.restrict.reach)
        return Level(
            operator, [smoother], [smoother], (restrict, self.below.prepare(coarse), prolong)
        )


class State(NamedTuple):
    u: Tensor | None
    """The iterate, in hidden channels. It is None before the first composition."""
    driving: Tensor
    """The right-hand side in the literal form, and the incident field in the scattering form."""
    source: Tensor
    """In physical units."""


class Literal(SelfComposing[State]):
    """Starts from u = 0. With no source given, the source is one everywhere."""

    adds_source = False

    def start(self, medium: Medium, source: Tensor | None) -> State:
        if source is None:
            source = torch.ones_like(medium.coefficient[:, :1])
        return State(None, self.lifted(medium, source), source)

    def step(self, medium: Medium, state: State) -> State:
        return state._replace(u=medium.prepared.cycle(state.u, state.driving))

    def read(self, medium: Medium, state: State) -> Tensor:
        solution = self.projected(medium, state.u)
        return solution + state.source if self.adds_source else solution


class Renewed(SelfComposing[State]):
    """The scattering form. The projection of u is the scattered field, in the source's scale."""

    backbone: VCycle

    def __init__(self, lift: nn.Module, backbone: VCycle, project: nn.Module) -> None:
        super().__init__(lift, backbone, project)
        self.contrast = Contrast()

    def calibrate_inputs(self, values: Tensor, example: Tensor) -> None:
        self.contrast.fit(values, example)

    def context(self, coefficient: Tensor) -> Medium:
        contrast = self.contrast(coefficient).to(self.dtype)
        dtype = torch.promote_types(coefficient.dtype, self.dtype)
        return Medium(contrast, self.backbone.prepare(self.encoding(contrast)), dtype)

    def start(self, medium: Medium, source: Tensor | None) -> State:
        assert source is not None
        incident = self.units.source.normalise(source, self.dtype)
        # Convolutions run fastest with the channels last in memory.
        return State(None, incident.movedim(1, -1).contiguous().movedim(-1, 1), source)

    def step(self, medium: Medium, state: State) -> State:
        total = state.driving if state.u is None else state.driving + self.project(state.u)
        f = self.lift(gated(medium.coefficient, total))
        return state._replace(u=medium.prepared.cycle(state.u, f))

    def read(self, medium: Medium, state: State) -> Tensor:
        return state.source + self.units.source.restore(self.project(state.u), medium.dtype)


class _Lift(Convolution):
    def forward(self, fields: Tensor, kernel: Tensor | None = None) -> Tensor:
        fields = interleaved(fields) if self.is_complex else fields
        return super().forward(fields, kernel).movedim(1, -1).contiguous().movedim(-1, 1)


class _Projection(Readout):
    def forward(self, fields: Tensor, kernel: Tensor | None = None) -> Tensor:
        fields = super().forward(fields, kernel)
        return separated(fields) if self.is_complex else fields


class AdaConvMG(Multilevel):
    name: ClassVar[str] = "adaconv-mg"
    separate_source: ClassVar[bool] = True
    linear_in_source: ClassVar[bool] = True
    made_for_scattering: ClassVar[bool] = True
    width: int | None = Field(None, ge=2, le=1024, multiple_of=2)
    """Of the finest level: by default 24 in the literal form, and 8 in the scattering form."""
    coarsest_sweeps: int = Field(2, ge=1)
    growing: bool = False
    """In the literal form, level l has (l + 1) * width channels."""
    add_source: bool = False
    """In the literal form, learn the difference from the source."""

    def may_scatter(self) -> bool:
        return not (self.growing or self.add_source)

    def defaults(self) -> Mapping[str, Any]:
        if self.form != "scattering":
            return {}
        # These were set by trial on validation samples of generated ultrasound data.
        # A wider domain, which has more levels, scatters a wave more often.
        return {
            "depths": tuple(range(1, max(self.levels or 0, 4))),
            "loss": "log-l2",
            "learning_rate": 5e-3,
            "precision": "float32",
            "gradient_depth": 3,
        }

    def batch_factor(self, dims: int) -> int:
        """The narrow levels of the scattering form leave a small batch's step mostly overhead."""
        return 2 if self.form == "scattering" else 1

    def settled(self, problem: Problem) -> Self:
        widths = self._widths(problem)
        return self.model_copy(update={"width": widths[0], "levels": len(widths)})

    def fine_tuning_rate(self) -> float:
        """The share of the usual rate that fine-tuning takes.

        In growing from 64² to 128², a twelfth and a quarter did equally well, and 0.8 did harm.
        """
        return 1 / 12 if self.form == "scattering" else super().fine_tuning_rate()

    def grown(self, problem: Problem) -> Self:
        """In the scattering form, a larger domain at the same spacing adds coarser levels."""
        if self.form != "scattering":
            return self
        wanted = len(self.model_copy(update={"levels": None})._widths(problem))
        return self.model_copy(update={"levels": max(wanted, self.levels or 1)})

    def adopt(self, network: Network[Any, Any], trained: Network[Any, Any]) -> None:
        """New levels add nothing at first, so training starts where the smaller network ended."""
        weights, fresh = trained.state_dict(), network.state_dict()
        added = {key: value for key, value in fresh.items() if key not in weights}
        if prolongations := [key for key in added if key.endswith("prolong.weight")]:
            added[min(prolongations, key=len)].zero_()
            weights |= added
        network.load_state_dict(weights)

    def build(self, problem: Problem) -> SelfComposing:
        dims, is_complex, widths = problem.dims, problem.is_complex, self._widths(problem)
        scatters = self.form == "scattering"
        if scatters and not self.may_scatter():
            raise InputError("growing and add_source are options of the literal form")
        if self.add_source and problem.sources != problem.outputs:
            raise InputError("add_source needs a source with the target's channels")
        parts = (
            _Lift(dims, problem.sources or 1, widths[0], 1 + 2 * scatters, is_complex=is_complex),
            VCycle(dims, problem.inputs, widths, self.coarsest_sweeps, is_complex, scatters),
            _Projection(dims, widths[0], problem.outputs, bias=False, is_complex=is_complex),
        )
        if scatters:
            return Renewed(*parts)
        literal = Literal(*parts)
        literal.adds_source = self.add_source
        return literal

    def _widths(self, problem: Problem) -> list[int]:
        if self.form != "scattering":
            levels = range(self.levels_on(problem.grid))
            return [(self.width or _LITERAL_WIDTH) * (1 + level * self.growing) for level in levels]
        levels = range(self.levels_on(problem.grid, _SCATTERING_COARSEST_SIDE))
        last = len(_SCATTERING_GROWTH) - 1
        return [
            (self.width or _SCATTERING_WIDTH) * _SCATTERING_GROWTH[min(i, last)] for i in levels
        ]
