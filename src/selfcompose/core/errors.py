"""Errors whose message is meant for the user."""

from collections.abc import Iterator
from contextlib import contextmanager

from pydantic import ValidationError

from selfcompose.core.spelling import keyword as keyword


class SelfComposeError(Exception):
    """The base of every error that selfcompose raises on purpose."""


class InputError(SelfComposeError, ValueError):
    """A file, array or option cannot be used as given. The message names the cause."""


class ConvergenceError(SelfComposeError, RuntimeError):
    """Training diverged, a solve fell short of its tolerance, or an image does not fit its data."""


class MisfitError(InputError, ConvergenceError):
    """The data do not obey the equation that a model knows."""


@contextmanager
def needing_extra(extra: str) -> Iterator[None]:
    """Report a failed import as the optional extra that provides it."""
    try:
        yield
    except ImportError as error:
        raise SelfComposeError(
            f"{error}; in your clone of selfcompose, run pip install '.[{extra}]'"
        ) from None


@contextmanager
def validating(what: str) -> Iterator[None]:
    """Report a failed pydantic validation as one line about `what`."""
    try:
        yield
    except ValidationError as error:
        causes = []
        for item in error.errors():
            place, cause = ".".join(map(str, item["loc"])), item["msg"]
            cause = cause.removeprefix("Value error, ")
            causes.append(f"{place}: {cause}" if place else cause)
        raise InputError(f"{what}: {'; '.join(causes)}") from None
