"""Refuse a field that breaks a physical rule, and say where."""

from typing import Literal

import torch
from torch import Tensor

from selfcompose.core.errors import InputError
from selfcompose.core.grids import first_invalid

type Rule = Literal["finite", "positive and finite", "finite and not negative"]


def require_everywhere(name: object, values: Tensor, rule: Rule) -> None:
    """Raise an `InputError` that gives the first point at which real `values` break `rule`."""
    if values.is_complex():
        raise InputError(f"{name} is complex, but must be real")

    def holds(x: Tensor) -> Tensor:
        if rule == "finite":
            return x.isfinite()
        return x.isfinite() & (x > 0 if rule == "positive and finite" else x >= 0)

    # A rule holds everywhere if it holds at both extremes, since a NaN becomes an extreme too.
    if not holds(torch.stack(values.aminmax())).all():
        position = first_invalid(holds(values).numpy(force=True))
        raise InputError(
            f"{name} must be {rule}, but is {values[position].item():.6g} at {position}"
        )
