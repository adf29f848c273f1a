"""Physical quantities: SI numbers, or text with a unit."""

import re
from math import isfinite
from typing import Annotated, Any

import numpy as np
from pydantic import BeforeValidator, Field

from selfcompose.core.errors import InputError

Quantity = float | str

LENGTH = {"m": 1.0, "km": 1e3, "cm": 1e-2, "mm": 1e-3, "um": 1e-6, "μm": 1e-6}
FREQUENCY = {"Hz": 1.0, "kHz": 1e3, "MHz": 1e6}
SPEED = {"m/s": 1.0, "km/s": 1e3, "mm/us": 1e3}


def in_si(name: str, quantity: Quantity, units: dict[str, float]) -> float:
    """A positive value in the first of `units`."""
    found = re.fullmatch(r"\s*([-+]?[\d.]+(?:e[-+]?\d+)?)\s*(\S*)\s*", str(quantity).casefold())
    factors = {"": 1.0} | {unit.casefold(): factor for unit, factor in units.items()}
    try:
        value = float(found[1]) * factors[found[2]] if found else 0.0
    except ValueError, KeyError:
        value = 0.0
    if not (value > 0 and isfinite(value)):
        raise InputError(
            f"{name} is '{quantity}', but must be a positive number with a decimal point, "
            f"and if you wish one of the units {', '.join(units)}"
        )
    return value


def _as_list(values: Any) -> Any:
    return [values] if np.ndim(values) == 0 else values


Length = Annotated[float, BeforeValidator(lambda value: in_si("it", value, LENGTH))]
Speed = Annotated[float, BeforeValidator(lambda value: in_si("it", value, SPEED))]
Frequency = Annotated[float, BeforeValidator(lambda value: in_si("it", value, FREQUENCY))]
Frequencies = Annotated[tuple[Frequency, ...], BeforeValidator(_as_list), Field(min_length=1)]
