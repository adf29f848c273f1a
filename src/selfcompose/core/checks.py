"""Refuse a field that breaks a physical rule, and say where. This needs no torch."""

from math import inf
from typing import Any, Literal

from selfcompose.core.errors import InputError
from selfcompose.core.grids import first_invalid

type Rule = Literal["finite", "positive and finite", "finite and not negative"]


def require_everywhere(name: object, values: Any, rule: Rule, cure: str = "") -> None:
    """Raise an `InputError` with the first point at which an array or tensor breaks `rule`."""
    if "complex" in str(values.dtype):
        raise InputError(f"{name} is complex, but must be real")

    def holds(x: Any) -> Any:
        if rule == "finite":
            return (x > -inf) & (x < inf)
        return (x > 0 if rule == "positive and finite" else x >= 0) & (x < inf)

    # A rule holds everywhere if it holds at both extremes, since a NaN becomes an extreme too.
    if not holds(values.min()) & holds(values.max()):
        valid = holds(values)
        position = first_invalid(valid.numpy(force=True) if hasattr(valid, "detach") else valid)
        value = values[position].item()
        raise InputError(f"{name} must be {rule}, but is {value:.6g} at {position}{cure}")
