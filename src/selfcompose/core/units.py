"""The change between physical units and the well-scaled values that a network sees."""

from typing import Any

import torch
from torch import Tensor, nn


class Affine(nn.Module):
    """`physical = shift + scale * normalised`; the identity until it is given statistics.

    The arithmetic is in float64, so that a large offset or a tiny scale costs no digits.
    """

    shift: Tensor
    scale: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("shift", torch.zeros((), dtype=torch.float64))
        self.register_buffer("scale", torch.ones((), dtype=torch.float64))
        self.register_load_state_dict_pre_hook(_take_saved_shapes)

    def set(self, shift: Tensor, scale: Tensor) -> None:
        self.shift, self.scale = shift.to(self.shift).clone(), scale.to(self.scale).clone()

    def normalise(self, physical: Tensor, dtype: torch.dtype) -> Tensor:
        return ((physical.double() - self.shift) / self.scale).to(dtype)

    def restore(self, normalised: Tensor, dtype: torch.dtype) -> Tensor:
        return torch.addcmul(self.shift, normalised.double(), self.scale).to(dtype)


def _take_saved_shapes(module: Affine, state: dict[str, Tensor], prefix: str, *_: Any) -> None:
    """Statistics may be for each channel or each point, so a checkpoint decides their shape."""
    if prefix + "shift" in state and prefix + "scale" in state:
        module.set(state[prefix + "shift"], state[prefix + "scale"])


class Units(nn.Module):
    """The normalisation of a model's coefficient, source and solution."""

    def __init__(self) -> None:
        super().__init__()
        self.coefficient, self.source, self.solution = Affine(), Affine(), Affine()
