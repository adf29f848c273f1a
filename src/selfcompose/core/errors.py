"""Errors whose message is meant for the user."""

from collections.abc import Iterator
from contextlib import contextmanager

from pydantic import ValidationError


class SelfComposeError(Exception):
    """Base of every error that selfcompose raises on purpose."""


class InputError(SelfComposeError, ValueError):
    """A file, array or option cannot be used as given."""


class ConvergenceError(SelfComposeError, RuntimeError):
    """Training diverged, or a solve fell short of its tolerance."""


class MisfitError(InputError, ConvergenceError):
    """The data do not obey the equation that a model knows."""


@contextmanager
def needing_extra(extra: str) -> Iterator[None]:
    try:
        yield
    except ImportError as error:
        raise SelfComposeError(f"{error}; run pip install 'selfcompose[{extra}]'") from None


@contextmanager
def validating(what: str) -> Iterator[None]:
    """Report a failed pydantic validation as one line about `what`."""
    try:
        yield
    except ValidationError as error:
        causes = "; ".join(
            f"{'.'.join(map(str, item['loc']))}: {item['msg']}".removeprefix(": ").replace(
                "Value error, ", ""
            )
            for item in error.errors()
        )
        raise InputError(f"{what}: {causes}") from None
