"""Adaptive convolution, the paper's equation 52."""

import torch
from torch import Tensor, nn

from selfcompose.operators.layers.convolution import Convolution


class AdaConv(nn.Module):
    """`MLP(Filter_k * k) ⊙ (Filter_x * x)`: nonlinear in the medium k, linear in the field x."""

    def __init__(
        self, dims: int, medium: int, width: int, *, is_complex: bool, initial_gate: float = 1.0
    ) -> None:
        super().__init__()
        self.filter = Convolution(dims, width, width, is_complex=is_complex)
        last = Convolution(dims, width, width // 2 if is_complex else width, 1, bias=True)
        assert last.bias is not None
        nn.init.constant_(last.bias, initial_gate)
        self.gating = nn.Sequential(
            Convolution(dims, medium, width, bias=True),
            Convolution(dims, width, width, 1, bias=True),
            nn.GELU(),
            last,
        )

    def gate(self, medium: Tensor) -> Tensor:
        """The medium's half, which every source and composition shares."""
        gate: Tensor = self.gating(medium)
        # A field's real and imaginary parts share a gate, which keeps the product complex-linear.
        return torch.cat([gate, gate], dim=1) if self.filter.is_complex else gate

    def forward(self, gate: Tensor, fields: Tensor) -> Tensor:
        return gated(gate, self.filter(fields))


def gated(gate: Tensor, fields: Tensor) -> Tensor:
    """`fields` holds each medium's sources one after another along its first axis."""
    return (fields.unflatten(0, (gate.shape[0], -1)) * gate.unsqueeze(1)).flatten(0, 1)
