"""The learned V-cycle: multigrid whose smoothers and transfers are adaptive convolutions.

As in the paper's equation 52, a small network reads the medium and gives gates, which multiply
filtered copies of the field. Here the medium is the matrix's stencil, and the filters are the
shifts to each neighbour. The coarse matrices are not learned but are Galerkin products. All coarse
levels share one network, which sees no units and no positions, so it serves grids of any size.
With gates of zero, as before training, the cycle is classical black-box multigrid.
"""

from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor, nn
from torch.nn import functional

from selfcompose.equations.balancing import upwinded
from selfcompose.equations.footprint import Offset, box
from selfcompose.equations.probing import probe
from selfcompose.equations.smoothing import Smoother, jacobi
from selfcompose.equations.stencil import Stencil
from selfcompose.equations.transfers import interpolation, reweighted
from selfcompose.operators.backbones.adaconv_mg import Level
from selfcompose.operators.layers.adaconv import Linear
from selfcompose.operators.layers.convolution import Convolution

# Checkpoints do not store the next four, so changing one changes every trained cycle.
_FEATURE_GAIN = 4.0
"""Brings the scaled weights of a Laplacian, 1/2 and 1/8, near one, where a network starts."""
_SUMMARY = 8
"""The channels in which each point tells the coarse points around it about its row."""
_LARGEST_LOG = 4.0
"""Bounds the transfers' gates, which are exponents, so that no stencil can overflow them."""
_SHIFT = 1e-6
"""Added to the scaled coarsest matrix, which is singular if the solution has a free constant."""

_POINTS_TOGETHER = 2**13
"""The networks take so many points at a time, so that their hidden layers stay in the cache."""


class LearnedCycle(nn.Module):
    """The weights of a cycle.

    Args:
        reach: How many steps away the equation reads, along each axis.
        channels: The real unknowns at each point.
        width: The networks' hidden channels.
        sweeps: The smoothing steps before the coarse correction, and again after it.
    """

    def __init__(self, reach: Sequence[int], channels: int, width: int, sweeps: int) -> None:
        super().__init__()
        self.sweeps = sweeps
        self.finest = _Gating(tuple(reach), channels, width, sweeps)
        self.coarser = _Gating(_coarse_reach(reach), channels, width, sweeps)

    def prepare(self, matrix: Stencil, coarsest: int, learned: bool = True) -> Level:
        """The cycle for a batch of matrices.

        Args:
            matrix: With weights of about one.
            coarsest: A coarse level with at most so many unknowns is solved directly.
            learned: Whether to use the networks.
        """
        stable = upwinded(matrix)
        return self._level(matrix if learned else stable, stable, self.finest, coarsest, learned)

    def _level(
        self, matrix: Stencil, stable: Stencil, gating: _Gating, coarsest: int, learned: bool
    ) -> Level:
        """The smoother works on `matrix`, and the levels below on `stable`."""
        scaling, scaled = jacobi(matrix)
        transfer = interpolation(scaled if stable is matrix else jacobi(stable).scaled)
        kernel, steps = None, None
        if learned:
            kernel, steps, gates = gating(scaled, jacobi(matrix.transposed()).scaled)
            transfer = reweighted(transfer, gates, scaled)
        smoother = Smoother(scaling, scaled, self.sweeps, kernel, steps)
        coarse = probe(
            lambda fields: transfer(stable(transfer.spread(fields))),
            transfer.weights[:, 0, :, 0],
            _coarse_reach(matrix.footprint.reach),
            matrix.footprint.periodic,
        )
        if coarse.unknowns <= max(coarsest, coarse.channels):
            below = Level(coarse, [_direct_solver(coarse)])
        else:
            below = self._level(coarse, coarse, self.coarser, coarsest, learned)
        transfers = (transfer, below, lambda fields, _: transfer.spread(fields))
        return Level(matrix, [smoother], [smoother], transfers, renews_residual=True)


class _Gating(nn.Module):
    """From each point's row and column of the matrix to its smoothers and transfers."""

    def __init__(self, reach: tuple[int, ...], channels: int, width: int, sweeps: int) -> None:
        super().__init__()
        dims, self.channels, self.sweeps = len(reach), channels, sweeps
        self.positions = {offset: k for k, offset in enumerate(box(reach))}
        # In 3D, the 8 farthest corners and 12 edges would make a smoother four times as dear.
        self.offsets = tuple(k for k in box((1,) * dims) if dims < 3 or sum(map(abs, k)) <= 1)
        self.first = nn.Linear(2 * len(self.positions) * channels**2, width)
        self.second = nn.Linear(width, width)
        self.kernel = nn.Linear(width, len(self.offsets) * channels**2)
        self.steps = nn.Linear(width, 2 * sweeps * channels)
        self.summary = nn.Linear(width, _SUMMARY)
        self.gather = Convolution(dims, _SUMMARY, width, stride=2, bias=True)
        self.transfers = nn.Linear(width, 2 * 3**dims * channels)
        with torch.no_grad():
            for layer in (self.kernel, self.steps, self.transfers):
                layer.weight.zero_()
                layer.bias.zero_()
            self.kernel.bias.view(-1, channels, channels)[len(self.offsets) // 2] = torch.eye(
                channels
            )
            self.steps.bias.view(sweeps, 2, channels)[:, 0] = 1

    def forward(self, rows: Stencil, columns: Stencil) -> tuple[Stencil, Sequence[Tensor], Tensor]:
        """The smoother's kernel and steps, and the gates of the interpolation."""
        footprint, channels, dtype = rows.footprint, self.channels, rows.weights.dtype
        halves = zip(self.first.weight.chunk(2, dim=1), (rows, columns), strict=True)
        first = [_FEATURE_GAIN * self._reading(w, matrix.footprint.offsets) for w, matrix in halves]
        features = [matrix.weights.flatten(1, 3).flatten(2) for matrix in (rows, columns)]
        size = max(1, _POINTS_TOGETHER // len(rows.weights))
        chunks = zip(*(half.split(size, dim=2) for half in features), strict=True)
        outputs = zip(*(self._pointwise(first, *chunk) for chunk in chunks), strict=True)
        kernel, steps, summary = (torch.cat(parts, dim=2) for parts in outputs)
        kernel = kernel.to(dtype).view(len(kernel), -1, channels, channels, *footprint.grid)
        steps = steps.to(dtype).view(len(kernel), -1, channels, *footprint.grid)
        around = replace(footprint, offsets=self.offsets)

        coarse = self.gather(summary.unflatten(2, footprint.grid))
        gates = _apply(self.transfers, functional.silu(coarse.flatten(2))).to(dtype)
        gates = _LARGEST_LOG * (gates / _LARGEST_LOG).tanh()
        gates = gates.view(len(gates), 2, -1, channels, *coarse.shape[2:])
        return Stencil(kernel, around), steps.unbind(1), gates

    def _pointwise(self, first: Sequence[Tensor], rows: Tensor, columns: Tensor) -> list[Tensor]:
        hidden = _mix(first[0], rows).add_(_mix(first[1], columns)).add_(self.first.bias[:, None])
        hidden = functional.silu(_apply(self.second, functional.silu(hidden)))
        return [_apply(layer, hidden) for layer in (self.kernel, self.steps, self.summary)]

    def _reading(self, weight: Tensor, offsets: Sequence[Offset]) -> Tensor:
        """The columns of the first layer for a stencil that has only these offsets."""
        by_offset = weight.unflatten(1, (len(self.positions), -1))
        return by_offset[:, [self.positions[offset] for offset in offsets]].flatten(1)


def _apply(layer: nn.Linear, fields: Tensor) -> Tensor:
    return _mix(layer.weight, fields).add_(layer.bias[:, None])


def _mix(weight: Tensor, fields: Tensor) -> Tensor:
    """Mix the channels of fields shaped (sample, channel, point), and keep that order in memory."""
    return torch.bmm(weight.expand(len(fields), -1, -1), fields.to(weight.dtype))


def _coarse_reach(reach: Sequence[int]) -> tuple[int, ...]:
    """Each transfer adds one fine step to the reach, and a coarse step is two fine ones."""
    return tuple(steps // 2 + 1 for steps in reach)


def _direct_solver(matrix: Stencil) -> Linear:
    scaling, scaled = jacobi(matrix)
    dense = scaled.dense()
    dense.diagonal(dim1=1, dim2=2).add_(_SHIFT)
    factors = [torch.linalg.lu_factor_ex(one)[:2] for one in dense]

    def solve(load: Tensor) -> Tensor:
        pairs = zip(factors, scaling(load).flatten(1).unsqueeze(2), strict=True)
        return torch.stack([torch.linalg.lu_solve(*lu, one) for lu, one in pairs]).view_as(load)

    return solve
