"""Part of an array, named in NumPy's notation: `u[:, :10]` is the first ten time steps of u."""

import re
from dataclasses import replace

from selfcompose.core.errors import InputError
from selfcompose.io.arrays import Array

_NUMBER = r"\s*(-?\d{1,9})?\s*"
_SLICE = re.compile(rf"{_NUMBER}:{_NUMBER}(?::\s*([1-9]\d{{0,8}})?\s*)?")


def split_key(key: str) -> tuple[str, str | None]:
    """The array's name, and what stands in the brackets."""
    match = re.fullmatch(r"([^\[]+?)\s*\[(.*)\]\s*", key)
    return (match[1], match[2]) if match else (key, None)


def pick(array: Array, brackets: str) -> Array:
    key, words = f"{array.key}[{brackets}]", [word.strip() for word in brackets.split(",")]
    at = words.index("...") if "..." in words else len(words)
    words[at : at + 1] = [":"] * (len(array.shape) - len(words) + (at < len(words)))
    if len(words) != len(array.shape) or words[0] != ":":
        raise InputError(
            f"{array} has shape {array.shape}, which '{key}' does not fit; the first axis holds "
            f"the samples and stays whole, as in '{array.key}[:, 0]'"
        )
    picks: list[int | slice] = []
    for word, size in zip(words, array.shape, strict=True):
        if span := _SLICE.fullmatch(word):
            picks.append(slice(*(int(number) if number else None for number in span.groups())))
            ends = [int(number) for number in span.groups()[:2] if number]
            fits = bool(range(size)[picks[-1]]) and all(abs(end) <= size for end in ends)
        elif fits := bool(re.fullmatch(r"-?\d{1,9}", word)) and -size <= int(word) < size:
            picks.append(int(word))
        if not fits:
            raise InputError(
                f"{array} has shape {array.shape}, so '{word}' in '{key}' is no index or range "
                f"on an axis of {size}"
            )
    return replace(
        array.indexed(picks), key=key, files=tuple(f.indexed(picks) for f in array.files)
    )
