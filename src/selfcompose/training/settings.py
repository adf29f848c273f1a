"""What a training run can be told."""

import re
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import Field, field_validator, model_validator

from selfcompose.core.errors import InputError, validating
from selfcompose.data.layout import Reading
from selfcompose.data.text import read_text

MAX_DEPTH = 256
BUDGETS = ("minutes", "epochs")


class Settings(Reading):
    """Each is a keyword of `fit` and a key of a config file. docs/training.md explains them."""

    model: str | None = None
    options: dict[str, Any] = Field(default_factory=dict)
    start: str | None = None

    depths: tuple[int, ...] | None = None
    minutes: float | None = Field(None, gt=0)
    epochs: int | None = Field(None, gt=0)
    clock: Literal["wall", "processor"] = "wall"
    target_error: float | None = Field(None, gt=0)
    min_gain: float | None = Field(None, ge=0, lt=1)
    every_depth: bool = True

    loss: Literal["mse", "l2", "h1", "banded-h1", "h1+l2"] = "h1+l2"
    optimizer: Literal["soap", "adamw", "adam"] = "soap"
    schedule: Literal["linear", "one-cycle"] = "linear"
    learning_rate: float = Field(4e-3, gt=0)
    weight_decay: float = Field(1e-2, ge=0)
    batch_size: int | None = Field(None, gt=0)
    accumulate: int = Field(1, gt=0)
    precision: Literal["auto", "float32", "bfloat16"] = "auto"
    recompute: bool = False
    validation_share: float = Field(0.1, gt=0, lt=1)
    max_validation: int = Field(64, gt=0)
    seed: int = Field(0, ge=0, lt=2**32)

    @classmethod
    def checked(cls, given: dict[str, Any]) -> Self:
        with validating("training settings"):
            return cls(**given)

    def with_defaults(self, defaults: Mapping[str, Any]) -> Self:
        """Replace defaults, but nothing that the user set. Later defaults can replace these."""
        unset = {key: value for key, value in defaults.items() if key not in self.model_fields_set}
        return self.model_construct(self.model_fields_set, **dict(self) | unset)

    @property
    def has_budget(self) -> bool:
        return self.minutes is not None or self.epochs is not None

    @field_validator("start", mode="before")
    @classmethod
    def _path_as_text(cls, start: Any) -> Any:
        return str(start) if isinstance(start, Path) else start

    @field_validator("depths", mode="before")
    @classmethod
    def _parse_depths(cls, depths: Any) -> Any:
        if isinstance(depths, int):
            return (depths,)
        if not isinstance(depths, str):
            return depths
        spans = [
            re.fullmatch(r"\s*(\d{1,3})\s*(?:-\s*(\d{1,3})\s*)?", p) for p in depths.split(",")
        ]
        if not all(spans):
            raise ValueError(f"cannot read '{depths}'; write it like 1-5, 3,4,5 or 4")
        return [d for s in spans if s for d in range(int(s[1]), int(s[2] or s[1]) + 1)]

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.minutes is not None and self.epochs is not None:
            raise ValueError("give minutes or epochs, not both")
        if self.schedule == "one-cycle" and not self.has_budget:
            raise ValueError("a one-cycle schedule needs minutes or epochs")
        if self.depths is not None:
            rising = list(self.depths) == sorted(set(self.depths))
            if not (self.depths and rising and 1 <= self.depths[0] <= self.depths[-1] <= MAX_DEPTH):
                raise ValueError(f"depths must rise, and lie between 1 and {MAX_DEPTH}")
        return self


def with_config(path: Path | None, given: dict[str, Any]) -> dict[str, Any]:
    """The settings of a TOML file, under those that were given."""
    if path is None:
        return given
    try:
        saved = tomllib.loads(read_text(path))
    except (OSError, tomllib.TOMLDecodeError) as error:
        raise InputError(f"{path}: cannot be read as TOML ({error})") from None
    with validating(str(path)):
        Settings(**saved)
    if given.keys() & BUDGETS:
        saved = {key: value for key, value in saved.items() if key not in BUDGETS}
    return saved | given
