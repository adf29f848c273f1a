"""What the names of files and groups say: running numbers, and words like `train` and `test`."""

import re
from collections.abc import Sequence

_SPLITS = {
    "train": ("train", "training"),
    "valid": ("val", "valid", "validation"),
    "test": ("test", "testing"),
}
"""The parts that a data set is split into, and the words that mark each in a name."""


def natural_order(name: str) -> list[str]:
    """A sorting key that puts `field_2` before `field_10`."""
    return [part.zfill(20) if part.isdecimal() else part for part in re.split(r"(\d+)", name)]


def without_numbers(name: str) -> str:
    """`field` for `field_7_1`."""
    return re.sub(r"[_\- ]?\d+", "", name)


def words(name: str) -> list[str]:
    """The words of a name in lower case: `darcy`, `test` for `darcyTest_16`."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name)
    return re.findall(r"[^\W\d_]+", spaced.lower())


def split_named(name: str) -> str | None:
    """`train`, `valid` or `test`, if a word of the name says so. The last such word counts."""
    for word in reversed(words(name)):
        for split, marks in _SPLITS.items():
            if word.removesuffix("set").removesuffix("data") in marks:
                return split
    return None


def distinguishing_parts(names: Sequence[str]) -> list[tuple[int | str, ...]]:
    """For each name, the numbers that differ among the names, or else the words that do.

    So `train_7_500k` and `train_8_500k` give (7,) and (8,).
    """
    numbers = [[int(number) for number in re.findall(r"\d+", name)] for name in names]
    varying = [column for column in zip(*numbers, strict=False) if len(set(column)) > 1]
    if varying:
        return list(zip(*varying, strict=True))
    common = set.intersection(*(set(words(name)) for name in names))
    return [tuple(word for word in words(name) if word not in common) for name in names]
