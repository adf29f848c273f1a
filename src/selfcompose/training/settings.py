"""What any training run can be told, whatever it learns."""

import re
from collections.abc import Mapping
from typing import Any, Literal, Self

from pydantic import Field, field_validator, model_validator

from selfcompose.core.config import Config
from selfcompose.core.errors import keyword, validating

MAX_DEPTH = 256
BUDGETS = ("minutes", "epochs")


class Settings(Config):
    """The docstring of `fit` explains each. A job that trains adds its own in a subclass."""

    depths: tuple[int, ...] | None = None
    minutes: float | None = Field(None, gt=0)
    epochs: int | None = Field(None, gt=0)
    clock: Literal["wall", "processor"] = "wall"
    target_error: float | None = Field(None, gt=0)
    min_gain: float | None = Field(None, ge=0, lt=1)
    every_depth: bool = True

    optimizer: Literal["soap", "adamw", "adam"] = "soap"
    schedule: Literal["linear", "one-cycle"] = "linear"
    learning_rate: float = Field(4e-3, gt=0)
    weight_decay: float = Field(1e-2, ge=0)
    accumulate: int = Field(1, gt=0)
    precision: Literal["auto", "float32", "bfloat16"] = "auto"
    seed: int = Field(0, ge=0, lt=2**32)

    @classmethod
    def checked(cls, given: Mapping[str, Any]) -> Self:
        """The settings that a user gave, where None stands for one that was not given."""
        with validating("training settings"):
            return cls(**{key: value for key, value in given.items() if value is not None})

    @classmethod
    def stored(cls, fields: Mapping[str, Any], version: int) -> Self:
        """The settings of a saved run. In format 1, each kind of run stored those of all kinds."""
        if version == 1:
            fields = {key: value for key, value in fields.items() if key in cls.model_fields}
        return cls(**fields)

    def with_defaults(self, defaults: Mapping[str, Any]) -> Self:
        """Replace defaults, but nothing that the user set. Later defaults can replace these."""
        unset = {key: value for key, value in defaults.items() if key not in self.model_fields_set}
        return self.model_construct(self.model_fields_set, **dict(self) | unset)

    def changes_from(self, saved: Self) -> dict[str, Any]:
        """The settings that the user gave, and that differ from those of a saved run."""
        given = {key: value for key, value in self if key in self.model_fields_set}
        return {key: value for key, value in given.items() if value != getattr(saved, key)}

    @property
    def has_budget(self) -> bool:
        return self.minutes is not None or self.epochs is not None

    @field_validator("depths", mode="before")
    @classmethod
    def _parse_depths(cls, depths: Any) -> Any:
        if hasattr(depths, "__index__") and not getattr(depths, "ndim", 0):
            return (depths,)
        if not isinstance(depths, str):
            return depths
        found: list[int] = []
        for part in depths.split(","):
            span = re.fullmatch(r"\s*(\d{1,3})\s*(?:-\s*(\d{1,3})\s*)?", part)
            if span is None:
                raise ValueError(f"cannot read '{depths}'; write it like 1-5, 3,4,5 or 4")
            found += range(int(span[1]), int(span[2] or span[1]) + 1)
        return found

    @model_validator(mode="after")
    def _check(self) -> Self:
        budgets = " or ".join(map(keyword, BUDGETS))
        if self.minutes is not None and self.epochs is not None:
            raise ValueError(f"give {budgets}, not both")
        if self.schedule == "one-cycle" and not self.has_budget:
            raise ValueError(f"a one-cycle schedule needs {budgets}")
        if self.depths is not None:
            rising = list(self.depths) == sorted(set(self.depths))
            if not (self.depths and rising and 1 <= self.depths[0] <= self.depths[-1] <= MAX_DEPTH):
                raise ValueError(f"depths must rise, and lie between 1 and {MAX_DEPTH}")
        return self
