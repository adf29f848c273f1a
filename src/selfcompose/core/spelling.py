"""How a message names an option: as a keyword in Python, and as a flag on the command line."""

from collections.abc import Iterator
from contextlib import contextmanager

_FLAGS = {"inputs": "input", "models": "model"}
"""Options that take a list in Python, and are repeated in the singular on the command line."""

_on_command_line = False


def keyword(name: str, value: object = None) -> str:
    """An option as this user would type it: `dims=3` in Python, and `--dims 3` in a shell.

    A value of True is a switch, like `overwrite=True` and `--overwrite`. With no value, the result
    is the option's name alone.
    """
    if not _on_command_line:
        return f"`{name}`" if value is None else f"{name}={value!r}"
    flag = "--" + _FLAGS.get(name, name).replace("_", "-")
    if value is None or value is True:
        return flag
    words = map(str, value if isinstance(value, list) else [value])
    return " ".join(f"{flag} '{word}'" if "[" in word else f"{flag} {word}" for word in words)


@contextmanager
def command_line_spelling() -> Iterator[None]:
    """Within this block, messages of all threads name flags."""
    global _on_command_line
    _on_command_line = True
    try:
        yield
    finally:
        _on_command_line = False
