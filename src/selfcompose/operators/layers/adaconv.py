"""Adaptive convolution, the paper's equation 52."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor, nn

from selfcompose.operators.layers.convolution import Convolution, Pointwise

_PHASE_GATE_WIDTH = 16
"""The hidden channels of a complex gate. It was set by trial on generated ultrasound data."""

type Linear = Callable[[Tensor], Tensor]
"""A linear map of fields."""


class AdaConv(nn.Module):
    """`MLP(Filter_k * k) ⊙ (Filter_x * x)`: nonlinear in the medium k, linear in the field x.

    Args:
        dims: The axes of the grid.
        medium: The channels of k.
        width: The channels of x, where a complex one counts as two.
        is_complex: Whether x is complex.
        shifts_phase: Whether the gate is complex too. A slower medium delays a wave, which the
            paper's real gate cannot express.
        initial_gate: The value near which the gate starts.
    """

    def __init__(
        self,
        dims: int,
        medium: int,
        width: int,
        *,
        is_complex: bool,
        shifts_phase: bool = False,
        initial_gate: float = 1.0,
    ) -> None:
        super().__init__()
        self.shifts_phase = shifts_phase
        self.filter = Convolution(dims, width, width, is_complex=is_complex)
        hidden = _PHASE_GATE_WIDTH if shifts_phase else width
        last = Pointwise(dims, hidden, width // 2 if is_complex and not shifts_phase else width)
        assert last.bias is not None
        nn.init.zeros_(last.bias)
        nn.init.constant_(last.bias[:: 1 + shifts_phase], initial_gate)
        self.gating = nn.Sequential(
            Convolution(dims, medium, hidden, bias=True),
            nn.Identity() if shifts_phase else Pointwise(dims, hidden, hidden),
            nn.GELU(),
            last,
        )

    def prepare(self, medium: Tensor) -> Linear:
        """The layer in one batch of media, which all their sources and compositions share."""
        gate, convolve = self.gating(medium), partial(self.filter, kernel=self.filter.kernel())
        if self.shifts_phase:
            media, gate = gate.shape[0], _as_complex(gate, gate.shape[0])
            return lambda fields: _as_real(_as_complex(convolve(fields), media) * gate)
        if self.filter.is_complex:
            # Real and imaginary parts share a gate, which keeps the product complex-linear.
            gate = gate.repeat_interleave(2, dim=1)
        return lambda fields: gated(gate, convolve(fields))


def gated(gate: Tensor, fields: Tensor) -> Tensor:
    """`fields` holds each medium's sources one after another along its first axis."""
    return (fields.unflatten(0, (gate.shape[0], -1)) * gate.unsqueeze(1)).flatten(0, 1)


def _as_complex(fields: Tensor, media: int) -> Tensor:
    """Shaped (medium, source, *grid, channel). With channels last in memory, nothing is copied."""
    # torch has no complex numbers in bfloat16.
    pairs = fields.to(torch.promote_types(fields.dtype, torch.float32)).movedim(1, -1).contiguous()
    return torch.view_as_complex(pairs.unflatten(0, (media, -1)).unflatten(-1, (-1, 2)))


def _as_real(fields: Tensor) -> Tensor:
    return torch.view_as_real(fields).flatten(-2).flatten(0, 1).movedim(-1, 1)
