"""Physical quantities: numbers in SI units, or text with a unit like "0.5mm"."""

import re
from math import isfinite
from typing import Annotated, Any, SupportsFloat

import numpy as np
from pydantic import BeforeValidator, Field

from selfcompose.core.errors import InputError

type Quantity = SupportsFloat | str
"""A number in SI units, which may be a NumPy scalar or a tensor, or text like "500kHz"."""

LENGTH = {"m": 1.0, "km": 1e3, "cm": 1e-2, "mm": 1e-3, "um": 1e-6, "μm": 1e-6}
FREQUENCY = {"Hz": 1.0, "kHz": 1e3, "MHz": 1e6}
DURATION = {"s": 1.0, "ms": 1e-3, "us": 1e-6, "μs": 1e-6, "ns": 1e-9}
SPEED = {"m/s": 1.0, "km/s": 1e3, "mm/us": 1e3}

_NUMBER_AND_UNIT = re.compile(r"\s*([-+]?[\d.]+(?:e[-+]?\d+)?)\s*(\S*)\s*")


def in_si(name: str, quantity: Quantity, units: dict[str, float]) -> float:
    """The value of a positive quantity in the first of `units`. An error calls it `name`."""
    # Going through text keeps a single-precision 0.0005 from becoming 0.00050000002.
    text = " ".join(map(str, as_list(quantity)))
    found = _NUMBER_AND_UNIT.fullmatch(text.casefold())
    factors = {"": 1.0} | {unit.casefold(): factor for unit, factor in units.items()}
    try:
        value = float(found[1]) * factors[found[2]] if found else 0.0
    except ValueError, KeyError:
        value = 0.0
    if not (value > 0 and isfinite(value)):
        raise InputError(
            f"{name} is '{text}', but must be one positive number, written with a decimal point "
            f"and if you wish with one of the units {', '.join(units)}"
        )
    return value


def as_list(values: Any) -> list[Any]:
    """The items of a sequence, an array or a tensor. A single value becomes a list of one."""
    # A tensor is known by its method, so that this module does not have to load torch.
    if hasattr(values, "detach"):
        values = values.numpy(force=True)
    if isinstance(values, list | tuple):
        return list(values)
    return list(np.ravel(values)) if np.ndim(values) or isinstance(values, np.ndarray) else [values]


Length = Annotated[float, BeforeValidator(lambda value: in_si("it", value, LENGTH))]
Speed = Annotated[float, BeforeValidator(lambda value: in_si("it", value, SPEED))]
Duration = Annotated[float, BeforeValidator(lambda value: in_si("it", value, DURATION))]
Frequency = Annotated[float, BeforeValidator(lambda value: in_si("it", value, FREQUENCY))]
Frequencies = Annotated[tuple[Frequency, ...], BeforeValidator(as_list), Field(min_length=1)]
