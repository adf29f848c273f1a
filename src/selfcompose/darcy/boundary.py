"""What holds on each side of a grid of cells, and how users write that."""

import re
from collections.abc import Mapping, Sequence
from math import isfinite, nan
from typing import Any, NamedTuple, SupportsFloat

from selfcompose.core.errors import InputError, keyword

AXES = "xyz"
"""The names of an array's axes, in order."""

type Boundary = Mapping[str, SupportsFloat | str] | Sequence[str] | str
"""Like {"x-": 1, "x+": 0, "y-": "flux:2"}, or like ["x-=1", "x+=0", "y-=flux:2"]."""


class Side(NamedTuple):
    kind: str = "sealed"
    """sealed, pressure, flux or periodic."""
    value: float = 0.0
    """The pressure, the flux inward, or the drop of the pressure over one period."""

    def __str__(self) -> str:
        if self.kind == "periodic" and self.value:
            return f"periodic with a drop of {self.value:.12g}"
        names = {"pressure": "at pressure", "flux": "with an inward flux of"}
        return f"{names[self.kind]} {self.value:.12g}" if self.kind in names else self.kind


type Sides = list[tuple[Side, Side]]
"""For each axis, the side at its first index and the side at its last."""


def sides_of(boundary: Boundary | None, dims: int) -> Sides:
    """Read the user's conditions. A side that is not named is sealed."""
    named: dict[str, Side] = {}
    for name, condition in _entries(boundary):
        if not re.fullmatch(f"[{AXES[:dims]}][-+]?", name):
            raise InputError(
                f"{keyword('boundary')} names the side '{name}', but a {dims}D grid has the sides "
                f"{', '.join(axis + end for axis in AXES[:dims] for end in '-+')}; an axis alone, "
                "like x, means both of its sides"
            )
        for end in name[1:] or "-+":
            if name[0] + end in named:
                raise InputError(f"{keyword('boundary')} names the side {name[0] + end} twice")
            named[name[0] + end] = _side(name, condition)
    sides = [(named.get(f"{x}-", Side()), named.get(f"{x}+", Side())) for x in AXES[:dims]]
    for axis, (low, high) in zip(AXES, sides, strict=False):
        if "periodic" in (low.kind, high.kind) and low != high:
            raise InputError(
                f"{axis}- is {low} and {axis}+ is {high}, but periodic sides come in pairs; "
                f"name the axis alone, as in {keyword('boundary', f'{axis}=periodic')}"
            )
    return sides


def describe(sides: Sides) -> str:
    parts = []
    for axis, (low, high) in zip(AXES, sides, strict=False):
        parts += [f"{axis} {low}"] if low == high else [f"{axis}- {low}", f"{axis}+ {high}"]
    return ", ".join(parts)


def _entries(boundary: Boundary | None) -> list[tuple[str, object]]:
    if isinstance(boundary, Mapping):
        pairs: list[tuple[object, object]] = list(boundary.items())
    elif isinstance(boundary, str | list | tuple | None):
        texts = [boundary] if isinstance(boundary, str) else boundary or []
        pairs = [str(text).partition("=")[::2] for text in texts]
    else:
        raise InputError(f"{keyword('boundary')} must name its sides, like {{'x-': 1, 'x+': 0}}")
    return [(str(name).strip().lower(), condition) for name, condition in pairs]


def _side(name: str, condition: object) -> Side:
    if getattr(condition, "requires_grad", False):
        raise InputError(f"the result is not differentiable in the condition on {name}; detach it")
    # A number is not turned into text, which would round a tensor.
    kind, _, number = (
        condition.rpartition(":") if isinstance(condition, str) else ("", "", condition)
    )
    if isinstance(number, str) and not kind and number.strip().lower() in ("sealed", "periodic"):
        kind, number = number, 0
    side = Side(kind.strip().lower() or "pressure", _number(number))
    is_known = side.kind in ("pressure", "flux", "periodic") or side == Side()
    if not (is_known and isfinite(side.value)):
        raise InputError(
            f"the condition on {name} is '{condition}', but must be a number for a pressure, "
            f"flux:NUMBER, sealed, periodic or periodic:DROP, as in {keyword('boundary', 'x-=1')}"
        )
    return side


def _number(value: Any) -> float:
    try:
        return float(value)
    except TypeError, ValueError, RuntimeError:
        return nan
