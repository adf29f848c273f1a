"""What `fit` can be told, and the TOML file that may hold it."""

import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import Field, field_validator, model_validator

from selfcompose.core.errors import InputError, validating
from selfcompose.io.text import read_text
from selfcompose.operators.data.layout import Keys, Reading
from selfcompose.operators.registry import stored_options
from selfcompose.training.settings import BUDGETS, Settings

type LossName = Literal["h1+l2", "h1", "l2", "log-l2", "banded-h1", "mse"]
type Symmetry = Literal["auto", "none", "flips", "all"]
OWN_LOSS = "your own"
"""Stands for a function, since a saved run holds no code."""


class FitSettings(Settings, Reading):
    """The docstring of `fit` explains each."""

    model: str | None = None
    options: dict[str, Any] = Field(default_factory=dict)
    start: str | None = None
    loss: Literal["h1+l2", "h1", "l2", "log-l2", "banded-h1", "mse", "your own"] = "h1+l2"
    gradient_depth: int | None = Field(None, gt=0)
    symmetry: Symmetry = "auto"
    vectors: Keys | None = None
    batch_size: int | None = Field(None, gt=0)
    recompute: bool = False
    validation_share: float = Field(0.1, gt=0, lt=1)
    max_validation: int = Field(64, gt=0)

    @classmethod
    def stored(cls, fields: Mapping[str, Any], version: int) -> Self:
        if fields["model"] is not None:
            options = stored_options(fields["model"], fields["options"], version)
            fields = {**fields, "options": options}
        if version == 1:
            fields = {**fields, "symmetry": "none", "gradient_depth": None}
        return super().stored(fields, version)

    def changes_from(self, saved: Self) -> dict[str, Any]:
        changes = super().changes_from(saved)
        # A saved run states all of its model's options, and the user only some.
        if self.options.items() <= saved.options.items():
            changes.pop("options", None)
        return changes

    @model_validator(mode="before")
    @classmethod
    def _periodic_is_an_option(cls, given: dict[str, Any]) -> dict[str, Any]:
        """`periodic` is short for that option of the model."""
        if "periodic" not in given or not isinstance(given.get("options", {}), Mapping):
            return given
        given = dict(given)
        given["options"] = {**given.get("options", {}), "periodic": given.pop("periodic")}
        return given

    @field_validator("start", mode="before")
    @classmethod
    def _path_as_text(cls, start: Any) -> Any:
        return str(start) if isinstance(start, Path) else start


def with_config(path: Path | None, given: dict[str, Any]) -> dict[str, Any]:
    """The settings of a TOML file, under those that were given."""
    if path is None:
        return given
    try:
        saved = tomllib.loads(read_text(path))
    except (OSError, tomllib.TOMLDecodeError) as error:
        raise InputError(f"{path}: cannot be read as TOML ({error})") from None
    with validating(str(path)):
        FitSettings(**saved)
    if given.keys() & BUDGETS:
        saved = {key: value for key, value in saved.items() if key not in BUDGETS}
    return saved | given
