"""A named array that is read only when, and as far as, it is asked for."""

import hashlib
from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import accumulate
from math import prod
from pathlib import Path
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from selfcompose.core.errors import InputError
from selfcompose.core.grids import first_invalid
from selfcompose.io.axes import Axis

Values = NDArray[Any]
Index = tuple[slice, ...]

MAX_READ_BYTES = 16 * 2**30
"""The most that is read in one piece: a sample, or an array in a format with no partial reads.

It stops a damaged header from exhausting the memory, and is far above any real sample.
"""

_BLOCK_BYTES = 32 * 2**20
"""How much a pass over a whole array reads at a time. Set by hand; it only bounds the memory."""


class MissingValuesError(InputError):
    """A mask or a fill value marks some of the values that were asked for as missing."""


@contextmanager
def reading(what: str) -> Iterator[None]:
    """Report any failure in this block as damage to the file `what`.

    Parsers raise all kinds of exceptions for a damaged file, and all mean the same to a user.
    """
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        cause = str(error).strip().partition("\n")[0] or type(error).__name__
        raise InputError(f"{what}: is damaged or in another format ({cause})") from error


def require_readable_size(what: str, size: int) -> None:
    """Refuse to hold `size` bytes in one piece if that is more than `MAX_READ_BYTES`."""
    if size > MAX_READ_BYTES:
        raise InputError(
            f"{what}: needs {size / 2**30:,.0f} GiB in one piece; "
            f"the limit is {MAX_READ_BYTES // 2**30} GiB"
        )


@dataclass(frozen=True, eq=False)
class Array:
    """An array in a file or in memory. Only `read…`, `blocks` and `loaded` read values."""

    origin: str
    """Where it came from, for messages: usually a file's path."""
    key: str
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    fetch: Callable[[Index], Values]
    """Given one slice for each axis, returns those values, as a masked array if any are missing."""
    files: tuple[Array, ...] = ()
    """What each file gave, if several were joined along the first axis."""
    unit: str | None = None
    """Of the values, if the file declares one."""
    declared_axes: tuple[Axis, ...] = ()
    """One for each axis, or none at all if the file does not describe them."""
    kind: Literal["values", "coordinates", "secondary"] = "values"
    """Coordinates describe the grid, and are used only if the user names them. A secondary array,
    like the far end of a link, is not counted when we look for a file's only map."""
    borrowed: tuple[tuple[Path, str], ...] = ()
    """The file and key of each array that holds some of the values of a virtual data set."""
    part_of: tuple[Array, tuple[int | range, ...]] | None = None
    """If the user picked this from a larger array: that array, and the indices on its axes."""
    missing: str | None = None
    """If values may be missing, what marks them, for a message."""
    nan_is_missing: bool = False
    """Whether NaN is such a mark. Any other NaN is a stray one, which jobs refuse."""

    @classmethod
    def of(cls, origin: str, key: str, values: Values) -> Array:
        """Wrap values that are in memory, or mapped into it."""
        missing = "it is a masked array" if np.ma.is_masked(values) else None
        return cls(origin, key, values.shape, values.dtype, values.__getitem__, missing=missing)

    def __str__(self) -> str:
        return f"{self.origin}: '{self.key}'"

    def __len__(self) -> int:
        return self.shape[0]

    def __bool__(self) -> bool:
        # Without this, Python would ask for the length, which a single number does not have.
        return True

    @property
    def nbytes(self) -> int:
        return prod(self.shape) * self.dtype.itemsize

    @property
    def axes(self) -> tuple[Axis, ...]:
        """One for each axis. Those that the file does not describe have no name and no role."""
        return self.declared_axes or (Axis(),) * len(self.shape)

    @property
    def long_axes(self) -> int:
        """How many axes are longer than one, in each file. MATLAB stores vectors with two axes."""
        return sum(size > 1 for size in (self.files or [self])[0].shape)

    def read(self, *leading: slice) -> Values:
        """The values under slices of the first axes; by default, everything. All must be there."""
        values = self._fetched(leading)
        if np.ma.is_masked(values):
            index = (*leading, *[slice(None)] * len(self.shape))
            found = zip(self.shape, index, first_invalid(~np.ma.getmaskarray(values)), strict=False)
            position = tuple(range(size)[part][offset] for size, part, offset in found)
            raise MissingValuesError(
                f"{self} has missing values, the first at {position}: {self.missing}; they are "
                "needed here, so fill them in or crop them away"
            )
        return np.asarray(values)

    def read_masked(self, *leading: slice) -> np.ma.MaskedArray[Any, Any]:
        """Like `read`, but values may be missing, and are then masked."""
        values = np.ma.asarray(self._fetched(leading))
        return np.ma.masked_where(np.isnan(values.data), values) if self.nan_is_missing else values

    def _fetched(self, leading: Index) -> Values:
        index = (*leading, *[slice(None)] * (len(self.shape) - len(leading)))
        count = prod(len(range(size)[part]) for size, part in zip(self.shape, index, strict=True))
        require_readable_size(str(self), count * self.dtype.itemsize)
        with reading(str(self)):
            return np.asanyarray(self.fetch(index), dtype=self.dtype.newbyteorder("="))

    def spans(self) -> list[slice]:
        """All rows, in runs of bounded size."""
        step = max(1, _BLOCK_BYTES * len(self) // self.nbytes)
        return [slice(start, start + step) for start in range(0, len(self), step)]

    def blocks(self) -> Iterator[tuple[int, Values]]:
        """The whole array in pieces of bounded size, each with its first row's number."""
        return ((span.start, self.read(span)) for span in self.spans())

    def loaded(self) -> Array:
        """The same array, held in memory."""
        values = np.ascontiguousarray(self.read())
        return replace(self, dtype=values.dtype, fetch=values.__getitem__, files=())

    def transposed(self, order: Sequence[int]) -> Array:
        inverse = np.argsort(order)

        def fetch(index: Index) -> Values:
            return self.fetch(tuple(index[axis] for axis in inverse)).transpose(order)

        shape = tuple(self.shape[axis] for axis in order)
        return self._view(shape, [self.axes[axis] for axis in order], fetch)

    def with_last_axis_first(self) -> Array:
        last = len(self.shape) - 1
        return self.transposed([last, *range(last)])

    def as_one_row(self) -> Array:
        """With a new first axis of length one."""
        return self.repeated(1)

    def repeated(self, rows: int) -> Array:
        """The same values in each row of a new first axis."""

        def fetch(index: Index) -> Values:
            values, count = np.asanyarray(self.fetch(index[1:])), len(range(rows)[index[0]])
            if np.ma.is_masked(values):
                return values[None].repeat(count, axis=0)
            return np.broadcast_to(values, (count, *values.shape))

        return self._view((rows, *self.shape), [Axis(), *self.axes], fetch)

    def indexed(self, picks: Sequence[int | slice]) -> Array:
        """What NumPy would give for one index or slice on each axis. Steps must be positive."""
        chosen = [range(size)[pick] for size, pick in zip(self.shape, picks, strict=True)]
        spans = [c if isinstance(c, range) else range(c, c + 1) for c in chosen]
        kept = [axis for axis, choice in enumerate(chosen) if isinstance(choice, range)]
        without_indexed_axes = tuple(slice(None) if a in kept else 0 for a in range(len(chosen)))

        def fetch(index: Index) -> Values:
            wanted = list(spans)
            for axis, part in zip(kept, index, strict=True):
                wanted[axis] = spans[axis][part]
            return self.fetch(tuple(map(_as_slice, wanted)))[without_indexed_axes]

        shape = tuple(len(spans[axis]) for axis in kept)
        return self._view(shape, [self.axes[axis] for axis in kept], fetch)

    def along(self, axis: int, pick: int | slice) -> Array:
        """Indexed on one axis."""
        picks: list[int | slice] = [slice(None)] * len(self.shape)
        picks[axis] = pick
        return self.indexed(picks)

    def padded(self, axis: int, size: int) -> Array:
        """Made longer on one axis, by missing values."""
        if size == self.shape[axis]:
            return self

        def fetch(index: Index) -> Values:
            values = self.fetch((*index[:axis], slice(None), *index[axis + 1 :]))
            rest = [*values.shape[:axis], size - self.shape[axis], *values.shape[axis + 1 :]]
            longer = np.ma.concatenate([values, np.ma.array(np.zeros(rest), mask=True)], axis)
            return longer[(slice(None),) * axis + (index[axis],)]

        shape = (*self.shape[:axis], size, *self.shape[axis + 1 :])
        missing = self.missing or "the samples differ in their numbers of points"
        return replace(self._view(shape, self.axes, fetch), missing=missing)

    def by_file(self) -> Array:
        """With each file as one sample."""
        rows = [file.as_one_row() for file in self.files or [self]]
        return concatenate(rows, self.origin, self.key)

    def _view(
        self, shape: tuple[int, ...], axes: Sequence[Axis], fetch: Callable[[Index], Values]
    ) -> Array:
        return replace(
            self, shape=shape, declared_axes=tuple(axes), fetch=fetch, files=(), part_of=None
        )


def _as_slice(span: range) -> slice:
    return slice(span.start, span.stop, span.step)


def concatenate(parts: Sequence[Array], origin: str, key: str) -> Array:
    """Join arrays along their first axis, still lazily."""
    first = parts[0]
    for part in parts:
        _require_joinable(part, first)
    starts = [0, *accumulate(map(len, parts))]

    def fetch(index: Index) -> Values:
        begin, end, step = index[0].indices(starts[-1])
        pieces = [
            parts[n].fetch((slice(max(begin - starts[n], 0), end - starts[n]), *index[1:]))
            for n in range(bisect_right(starts, begin) - 1, bisect_right(starts, end - 1))
        ]
        has_gaps = any(map(np.ma.is_masked, pieces))
        return (np.ma.concatenate(pieces) if has_gaps else np.concatenate(pieces))[::step]

    joined = first._view((starts[-1], *first.shape[1:]), first.axes, fetch)
    dtype = np.result_type(*{part.dtype for part in parts})
    unit = next((part.unit for part in parts if part.unit), None)
    if odd := next((part for part in parts if part.unit not in (None, unit)), None):
        raise InputError(f"{odd} is in {odd.unit}, but other files give '{key}' in {unit}")
    missing = next((part.missing for part in parts if part.missing), None)
    joined = replace(joined, missing=missing, nan_is_missing=any(p.nan_is_missing for p in parts))
    return replace(joined, origin=origin, key=key, dtype=dtype, unit=unit)


def _require_joinable(part: Array, first: Array) -> None:
    if not part.shape or part.shape[1:] != first.shape[1:]:
        raise InputError(
            f"{part} has shape {part.shape}, which cannot be joined to {first} "
            f"with shape {first.shape}"
        )
    require_same_axis_order(part, first)


def require_same_axis_order(array: Array, other: Array) -> None:
    """Refuse two arrays that name the same dimensions in different orders, like (x, y), (y, x)."""
    names, others = ([axis.name for axis in a.axes if axis.name] for a in (array, other))
    if [name for name in names if name in others] != [name for name in others if name in names]:
        raise InputError(
            f"{array} has the dimensions ({', '.join(names)}), but {other} has "
            f"({', '.join(others)}); store them in the same order"
        )


def require_finite(name: object, block: Values, first_row: int = 0, row: str = "sample") -> None:
    """Refuse NaN and infinities in a block of samples that starts at the sample `first_row`."""
    _require(np.isfinite(block), name, block, first_row, "", row)


def require_positive(name: object, block: Values, first_row: int = 0) -> None:
    """Refuse a block of Darcy coefficients that are not all above zero."""
    cause = "; a Darcy coefficient must be positive, so give its values and not a mask or logarithm"
    _require(block.real > 0, name, block, first_row, cause)


def _require(
    valid: Values, name: object, block: Values, first_row: int, cause: str, row: str = "sample"
) -> None:
    if not valid.all():
        position = first_invalid(valid)
        value = block[position]
        shown = "NaN" if np.isnan(value) else "an infinity" if np.isinf(value) else f"{value:.6g}"
        raise InputError(
            f"{name} holds {shown} in {row} {first_row + position[0]}, at {position[1:]}{cause}"
        )


def fingerprint(*arrays: Array) -> str:
    """A hash of the values, by which a resumed job knows that its data are the same."""
    digest = hashlib.sha256()
    for array in arrays:
        for _, block in array.blocks():
            digest.update(np.ascontiguousarray(block).data)
    return digest.hexdigest()
