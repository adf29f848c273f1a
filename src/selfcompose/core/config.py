"""The base of every typed config."""

from pydantic import BaseModel, ConfigDict


class Config(BaseModel):
    """Immutable, and strict about names so that a misspelt option is never ignored."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)
