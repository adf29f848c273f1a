"""Arrays that lie in several files or groups: which belong together, and how samples line up."""

import os
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import combinations, groupby
from math import prod
from pathlib import Path

import numpy as np

from selfcompose.core.errors import InputError, keyword
from selfcompose.io.arrays import Array, concatenate
from selfcompose.io.axes import MAX_COMPONENTS
from selfcompose.io.names import distinguishing_parts, natural_order, split_named, without_numbers


def stack_numbered_groups(arrays: Sequence[Array]) -> list[Array]:
    """Within one file, `Sample_0/input`, `Sample_1/input`, ... become one array `input`."""
    stacked = defaultdict(list)
    result = []
    for key, members in _families(arrays):
        group, _, name = members[0].key.rpartition("/")
        if len(members) == 1 or len({member.shape for member in members}) > 1:
            result += members
            continue
        result.append(replace(members[0], key=key, files=tuple(members)).by_file())
        groups = {member.key.rpartition("/")[0] for member in members}
        stacked[without_numbers(group), len(members)].append((name, groups))
    # Stacks of equal length would be paired row by row, so they must come from the same groups.
    for (name, groups), *others in stacked.values():
        for other, other_groups in others:
            if groups != other_groups:
                raise InputError(
                    f"{arrays[0].origin}: the group {min(groups - other_groups)} has no '{other}', "
                    f"and {min(other_groups - groups)} has no '{name}'; complete or remove them"
                )
    return result


def join_ragged_groups(arrays: Sequence[Array], origin: str) -> dict[str, Array]:
    """The numbered groups that could not be stacked, joined as if they were files."""
    found = (
        joined_files(members, origin, key, ragged=True) if members[1:] else members[0]
        for key, members in _families(arrays)
    )
    return {array.key: array for array in found}


def _families(arrays: Sequence[Array]) -> Iterator[tuple[str, list[Array]]]:
    """The arrays of one name in numbered groups, with the shortest key that is unique."""
    families = defaultdict(list)
    for array in sorted(arrays, key=lambda array: natural_order(array.key)):
        group, _, name = array.key.rpartition("/")
        families[without_numbers(group), name].append(array)
    names = [name for _, name in families]
    for (group, name), members in families.items():
        yield name if names.count(name) == 1 else f"{group}/{name}", members


def join(arrays: Sequence[Array], origin: str, ragged: bool = False) -> dict[str, Array]:
    """Join arrays of one name along their first axis, and likewise numbered .npy files."""
    families = defaultdict(list)
    for array in arrays:
        path = Path(array.origin)
        is_numbered = path.suffix.lower() == ".npy" and re.search(r"\d", path.stem)
        family = f"{path.absolute().parent.name}/{without_numbers(path.stem)}".rstrip("/")
        families[family if is_numbered else array.key].append(array)
    joined: dict[str, Array] = {}
    for key, members in families.items():
        fit = len({member.shape[1:] for member in members}) == 1
        if len(members) == 1 or (members[0].key != key and not fit and not ragged):
            joined |= {member.key: member for member in members}
        elif members[0].kind == "coordinates" and not fit:
            joined[key] = members[0]
        else:
            for prefix, group in _by_split(members).items():
                joined[prefix + key] = joined_files(group, origin, prefix + key, ragged)
    return {key: _with_parts_together(array, arrays) for key, array in joined.items()}


def _by_split(members: Sequence[Array]) -> dict[str, list[Array]]:
    """Keep files for training and for testing apart, under the prefixes `train/` and `test/`."""
    paths = [Path(member.origin).absolute() for member in members]
    common = os.path.commonprefix([path.parent.parts for path in paths])  # noqa: RUF071
    splits = defaultdict(list)
    for member, path in zip(members, paths, strict=True):
        split = split_named(" ".join(path.parts[len(common) :])) or "train"
        splits[f"{split}/"].append(member)
    return splits if len(splits) > 1 else {"": list(members)}


def joined_files(members: Sequence[Array], origin: str, key: str, ragged: bool = False) -> Array:
    """One array that remembers its members. If they do not fit, only reading it is an error."""
    if len(members) == 1:
        return replace(members[0], key=key)
    rows = [member if member.shape else member.as_one_row() for member in members]
    unjoined = replace(rows[0], origin=origin, key=key, files=tuple(members))
    if ragged and is_ragged(unjoined):
        return replace(unjoined, fetch=lambda index: concatenate(rows, origin, key).fetch(index))
    return replace(concatenate(rows, origin, key), files=tuple(members))


def is_ragged(array: Array) -> bool:
    return len({file.shape[1:] for file in array.files}) > 1


def _labels(array: Array) -> list[tuple[int | str, ...]]:
    """What tells each file of a joined array from the others, such as its number."""
    paths = [Path(file.origin) for file in array.files]
    has_one_name = len({path.name for path in paths}) == 1
    return distinguishing_parts([path.parent.name if has_one_name else path.stem for path in paths])


def _with_parts_together(array: Array, everything: Sequence[Array]) -> Array:
    """Take `field_7_1` and `field_7_2` as two parts of one file, to go with `speed_7`.

    Without other files to go with, two numbers in a name are the values of two parameters.
    """
    if not array.files or not array.files[0].shape or is_ragged(array):
        return array
    labels = _labels(array)
    if len(labels[0]) < 2 or not isinstance(labels[0][0], int):
        return array
    own = {file.origin for file in array.files}
    others = {a.origin for a in everything if a.origin not in own and a.long_axes > 1}
    numbered = zip(labels, array.files, strict=True)
    groups = [[file for _, file in run] for _, run in groupby(numbered, lambda pair: pair[0][0])]
    has_partners = any(
        len(a.shape) > 2 and len(a) == len(groups) for a in everything if a.origin in others
    ) or _has_a_file_for_each([label[0] for label in labels], others)
    if not has_partners:
        return array
    return replace(array, files=tuple(concatenate(g, g[0].origin, array.key) for g in groups))


def _has_a_file_for_each(numbers: Sequence[int | str], origins: set[str]) -> bool:
    """Whether some series of files among `origins` has as many members as there are numbers."""
    series = defaultdict(list)
    for path in map(Path, origins):
        series[path.parent, without_numbers(path.name)].append(path)
    return any(len(paths) == len(set(numbers)) for paths in series.values())


def file_shape(array: Array) -> tuple[int, ...] | None:
    """The shape that each of several files has, if they are alike."""
    shapes = {file.shape for file in array.files}
    return shapes.pop() if len(shapes) == 1 else None


def holds_one_sample_a_file(array: Array) -> bool:
    """Whether each file of a joined array is one sample, rather than a stack of them.

    Unless the files declare their axes, a square map is one sample and a long stack is several.
    Other shapes are refused as ambiguous.
    """
    shape = file_shape(array)
    if not shape or shape[0] == 1 or array.axes[0].role == "sample":
        return False
    if array.axes[0].role in ("space", "channel") or (len(shape) == 2 and shape[0] == shape[1]):
        return True
    if len(shape) == 2 or shape[0] <= MAX_COMPONENTS or len(set(shape)) == 1:
        raise InputError(
            f"{array} has the shape {shape} in each of {len(array.files)} files, which may be one "
            f"sample or several; pass {keyword('sample_axis', 'files')} or "
            f"{keyword('sample_axis', 'first')}"
        )
    return False


def line_up(arrays: Sequence[Array], medium: Array, by_file: bool) -> list[Array]:
    """Give each array one row for each sample of `medium`, which is one of them.

    A single number is repeated for all samples, or for those of its own file. An array that has a
    file for each sample gets a sample axis. With `by_file`, so does the medium.
    """
    require_matching_files(arrays)
    rows = medium.by_file() if by_file else medium

    def lined_up(array: Array) -> Array:
        if array is medium:
            return rows
        if prod(array.shape) == 1:
            return array.indexed([0] * len(array.shape)).repeated(len(rows))
        if file_shape(array) in ((), (1,), (1, 1)) and len(array.files) == len(rows.files):
            spread = np.repeat(array.read(), list(map(len, rows.files)), axis=0)
            return replace(Array.of(array.origin, array.key, spread), unit=array.unit)
        return array.by_file() if len(array.files) == len(rows) != len(array) else array

    return list(map(lined_up, arrays))


def spread(array: Array, like: Array) -> Array:
    """Repeat a lone row for all rows of `like`, or each file's lone row for those of that file."""
    parts, partners = [array], [like]
    if len(array.files) == len(like.files) > 0:
        parts, partners = list(array.files), list(like.files)
    if len(array) == len(like) or any(len(part) != 1 for part in parts):
        return array
    pairs = zip(parts, partners, strict=True)
    rows = [part.along(0, 0).repeated(len(partner)) for part, partner in pairs]
    return replace(joined_files(rows, array.origin, array.key), declared_axes=array.declared_axes)


def require_matching_files(arrays: Sequence[Array]) -> None:
    """Refuse to pair series of files by their order when their names do not correspond."""
    for one, other in combinations([array for array in arrays if array.files], 2):
        if [file.origin for file in one.files] == [file.origin for file in other.files]:
            continue
        if len(one.files) != len(other.files) and _may_be_cut_differently(one, other):
            continue
        labels = _labels(one), _labels(other)
        # One series may say more in its names, like `speed_7_dense` beside `field_7`.
        depth = min(len(label) for series in labels for label in series)
        ours, theirs = ([label[:depth] for label in series] for series in labels)
        if ours == theirs:
            continue
        unpaired = [
            file.origin
            for array, own, partners in ((one, ours, set(theirs)), (other, theirs, set(ours)))
            for file, label in zip(array.files, own, strict=True)
            if label not in partners
        ]
        cause = "they differ in order or in number"
        if unpaired:
            cause = f"{', '.join(unpaired[:4])}{', ...' * (len(unpaired) > 4)} have no partner"
        raise InputError(
            f"the files of '{one.key}' and '{other.key}' cannot be paired by their names: {cause}; "
            "give each pair the same number, and remove files that have none"
        )


def _may_be_cut_differently(one: Array, other: Array) -> bool:
    """Whether these are the same number of samples, in different numbers of files."""
    return len(one) in (len(other), len(other.files)) or len(other) == len(one.files)
