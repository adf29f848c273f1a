"""Arrays that lie in several files: which belong together, and how their samples line up."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from itertools import groupby
from pathlib import Path

import numpy as np

from selfcompose.core.errors import InputError
from selfcompose.io.arrays import Array, concatenate
from selfcompose.io.axes import MAX_COMPONENTS
from selfcompose.io.names import without_numbers


def join(arrays: Sequence[Array], origin: str) -> dict[str, Array]:
    """Arrays of one name are joined along their first axis. So are numbered .npy files."""
    families = defaultdict(list)
    for array in arrays:
        path = Path(array.origin)
        numbered = path.suffix.lower() == ".npy" and re.search(r"\d", path.stem)
        family = f"{path.absolute().parent.name}/{without_numbers(path.stem)}".rstrip("/")
        families[family if numbered else array.key].append(array)
    joined = {}
    for key, members in families.items():
        if len(members) > 1 and (members[0].key == key or _can_join(members)):
            joined[key] = _joined(members, origin, key)
        else:
            joined |= {member.key: member for member in members}
    return joined


def _can_join(members: Sequence[Array]) -> bool:
    return len({member.shape[1:] for member in members}) == 1


def _joined(members: Sequence[Array], origin: str, key: str) -> Array:
    rows = [member if member.shape else member.as_one_row() for member in members]
    return replace(concatenate(rows, origin, key), files=_samples_of(members, key))


def _samples_of(members: Sequence[Array], key: str) -> tuple[Array, ...]:
    """`field_7_1` and `field_7_2` are two parts of the seventh, if there are also others."""
    names = {member: re.findall(r"\d+", Path(member.origin).stem) for member in members}
    varying = [len(set(column)) > 1 for column in zip(*names.values(), strict=False)]
    if sum(varying) < 2 or not members[0].shape:
        return tuple(members)
    first = varying.index(True)
    groups = (list(group) for _, group in groupby(members, lambda member: names[member][first]))
    return tuple(concatenate(group, group[0].origin, key) for group in groups)


def file_shape(array: Array) -> tuple[int, ...] | None:
    """The shape that each of several files has, if they are alike."""
    shapes = {file.shape for file in array.files}
    return shapes.pop() if len(shapes) == 1 else None


def holds_one_sample_a_file(array: Array) -> bool:
    """Square maps are one sample each, and long stacks are several. Other shapes leave it open."""
    shape = file_shape(array)
    if not shape or shape[0] == 1:
        return False
    if len(shape) == 2 and shape[0] == shape[1]:
        return True
    if len(shape) == 2 or shape[0] <= MAX_COMPONENTS or len(set(shape)) == 1:
        raise InputError(
            f"{array} has the shape {shape} in each of {len(array.files)} files, which may be one "
            "sample or several; pass --sample-axis files or --sample-axis first"
        )
    return False


def line_up(arrays: Sequence[Array], medium: Array, by_file: bool) -> list[Array]:
    """Give each array the medium's samples, where it has a file for each, or a number for many."""
    rows = medium.by_file() if by_file else medium

    def lined_up(array: Array) -> Array:
        if array is medium:
            return rows
        if not array.shape:
            return array.repeated(len(rows))
        if file_shape(array) in ((), (1,), (1, 1)) and len(array.files) == len(rows.files):
            spread = np.repeat(array.read(), list(map(len, rows.files)), axis=0)
            return Array.of(array.origin, array.key, spread)
        return array.by_file() if len(array.files) == len(rows) != len(array) else array

    return list(map(lined_up, arrays))
