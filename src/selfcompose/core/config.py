"""The base of every set of typed options."""

from typing import Annotated

from pydantic import BaseModel, BeforeValidator, ConfigDict

type Numbers = Annotated[
    tuple[int, ...],
    BeforeValidator(
        lambda given: given.replace(",", " ").split() if isinstance(given, str) else given
    ),
]
"""Whole numbers, which may be typed like 0,64,128."""


class Config(BaseModel):
    """Options that cannot be changed once checked. A misspelt name is refused, never ignored."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)
