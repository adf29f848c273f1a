"""Part of an array, named in NumPy's notation: `u[:, :10]` is the first ten time steps of u.

The brackets are parsed here and never evaluated, since a key can come from a checkpoint.
"""

import re
from dataclasses import replace

from selfcompose.core.errors import InputError
from selfcompose.io.arrays import Array

_INDEX = re.compile(r"-?\d{1,9}")
_END = rf"\s*({_INDEX.pattern})?\s*"
_SLICE = re.compile(rf"{_END}:{_END}(?::\s*([1-9]\d{{0,8}})?\s*)?")


def split_key(key: str) -> tuple[str, str | None]:
    """The array's name, and what stands in the brackets if there are any."""
    match = re.fullmatch(r"([^\[]+?)\s*\[(.*)\]\s*", key)
    return (match[1], match[2]) if match else (key, None)


def pick(array: Array, brackets: str) -> Array:
    """The part of `array` that the text between the brackets selects."""
    key = f"{array.key}[{brackets}]"
    words = [word.strip() for word in brackets.split(",")]
    if "..." not in words:
        words.append("...")
    ellipsis = words.index("...")
    words[ellipsis : ellipsis + 1] = [":"] * (len(array.shape) - len(words) + 1)
    if len(words) != len(array.shape) or words[:1] != [":"]:
        raise InputError(
            f"{array} has shape {array.shape}, which '{key}' does not fit; the first axis holds "
            f"the samples and stays whole, as in '{array.key}[:, 0]'"
        )
    picks = []
    for word, size in zip(words, array.shape, strict=True):
        if (parsed := _parse(word, size)) is None:
            raise InputError(
                f"{array} has shape {array.shape}, so '{word}' in '{key}' is no index or range "
                f"on an axis of {size}"
            )
        picks.append(parsed)
    indices = tuple(range(size)[part] for size, part in zip(array.shape, picks, strict=True))
    files = tuple(file.indexed(picks) for file in array.files)
    return replace(array.indexed(picks), key=key, files=files, part_of=(array, indices))


def _parse(word: str, size: int) -> int | slice | None:
    """None unless the word selects something, and lies within an axis of this size."""
    if _INDEX.fullmatch(word):
        return int(word) if -size <= int(word) < size else None
    if not (match := _SLICE.fullmatch(word)):
        return None
    start, stop, step = (int(number) if number else None for number in match.groups())
    # NumPy would cut a range that is too long short, and so hide the mistake.
    is_within = all(abs(end or 0) <= size for end in (start, stop))
    return slice(start, stop, step) if is_within and range(size)[start:stop:step] else None
