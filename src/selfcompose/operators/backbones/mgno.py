"""MgNO (He, Liu and Xu, 2024): a linear multigrid V-cycle of convolutions, then an activation."""

from collections.abc import Mapping
from typing import Any, ClassVar

from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional

from selfcompose.core.composition import SelfComposing
from selfcompose.operators.backbones.multilevel import Multilevel
from selfcompose.operators.backbones.problem import Problem
from selfcompose.operators.backbones.variants import InputFed, Unshared
from selfcompose.operators.layers.convolution import Convolution, Pointwise, Prolongation, Readout


class Smoothing(nn.Module):
    """One smoothing step, `u + S(f - A u)`, with a learned operator A and smoother S."""

    def __init__(self, dims: int, inputs: int, width: int) -> None:
        super().__init__()
        self.operator = Convolution(dims, width, inputs)
        self.smoother = Convolution(dims, inputs, width)

    def forward(self, u: Tensor, f: Tensor) -> Tensor:
        correction: Tensor = self.smoother(f - self.operator(u))
        return u + correction


class CoarseLevels(nn.Module):
    """The correction that `levels` coarser grids return to the grid above them."""

    def __init__(self, dims: int, inputs: int, width: int, levels: int) -> None:
        super().__init__()
        self.restrict_u = Convolution(dims, width, width, stride=2)
        self.restrict_f = Convolution(dims, inputs, inputs, stride=2)
        self.smoothings = nn.ModuleList(
            Smoothing(dims, inputs, width) for _ in range(2 if levels == 1 else 1)
        )
        self.below = CoarseLevels(dims, inputs, width, levels - 1) if levels > 1 else None
        self.prolong = Prolongation(dims, width, width, 4)
        # Random transfers make checkerboard patterns. A loss on derivatives punishes those so hard
        # that training switches the coarse grids off. The gains were set by trial on Darcy data.
        self.restrict_u.start_smooth(gain=0.7)
        self.restrict_f.start_smooth(gain=0.7)
        self.prolong.start_smooth(gain=0.5)

    def forward(self, u: Tensor, f: Tensor) -> Tensor:
        grid = u.shape[2:]
        u, f = self.restrict_u(u), self.restrict_f(f)
        for smooth in self.smoothings:
            u = smooth(u, f)
        correction: Tensor = self.prolong(u if self.below is None else u + self.below(u, f), grid)
        return correction


class MgNOLayer(nn.Module):
    """`GELU(V(h) + W h + b)`, where V is the V-cycle."""

    def __init__(self, dims: int, inputs: int, width: int, levels: int) -> None:
        super().__init__()
        self.smoother = Convolution(dims, inputs, width)
        self.coarse = CoarseLevels(dims, inputs, width, levels - 1) if levels > 1 else None
        self.mix = Pointwise(dims, inputs, width)

    def forward(self, h: Tensor) -> Tensor:
        u = self.smoother(h)
        if self.coarse is not None:
            u = u + self.coarse(u, h)
        return functional.gelu(u + self.mix(h))


class MgNOSelf(Multilevel):
    """One MgNO layer, composed with itself."""

    name: ClassVar[str] = "mgno-self"
    width: int = Field(24, ge=2, le=1024)
    feed_input: bool = True
    """False gives the paper's form, where only the first composition sees the input."""

    def build(self, problem: Problem) -> SelfComposing:
        dims, width = problem.dims, self.width
        return (InputFed if self.feed_input else SelfComposing)(
            Pointwise(dims, problem.inputs, width),
            MgNOLayer(dims, width, width, self.levels_on(problem.grid)),
            Readout(dims, width, problem.outputs),
        )


class MgNO(Multilevel):
    """The published MgNO, in which each layer has weights of its own."""

    name: ClassVar[str] = "mgno"
    tiny: ClassVar[Mapping[str, Any]] = {"width": 8, "layers": 2}
    width: int = Field(24, ge=2, le=1024)
    layers: int = Field(4, ge=1, le=64)

    def build(self, problem: Problem) -> SelfComposing:
        dims, width, levels = problem.dims, self.width, self.levels_on(problem.grid)
        inputs = [problem.inputs] + [width] * (self.layers - 1)
        return Unshared(
            nn.Identity(),
            [MgNOLayer(dims, count, width, levels) for count in inputs],
            Readout(dims, width, problem.outputs, bias=False),
        )
