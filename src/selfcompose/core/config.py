"""The base of every typed config."""

from typing import Annotated

from pydantic import BaseModel, BeforeValidator, ConfigDict

Numbers = Annotated[
    tuple[int, ...],
    BeforeValidator(
        lambda given: given.replace(",", " ").split() if isinstance(given, str) else given
    ),
]
"""Whole numbers, which may be typed like 0,64,128."""


class Config(BaseModel):
    """Immutable, and strict about names so that a misspelt option is never ignored."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)
