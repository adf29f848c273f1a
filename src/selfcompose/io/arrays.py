"""A named array that is read only when, and as far as, it is asked for."""

import hashlib
from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import accumulate
from math import prod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from selfcompose.core.errors import InputError
from selfcompose.core.grids import first_invalid

Values = NDArray[Any]
Index = tuple[slice, ...]

MAX_READ_BYTES = 16 * 2**30
"""The most that is read in one piece: a sample, or an array in a format with no partial reads."""
_BLOCK_BYTES = 32 * 2**20


@contextmanager
def reading(what: str) -> Iterator[None]:
    """Parsers fail on a damaged file with any kind of exception; all mean the same to a user."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        cause = str(error).strip().partition("\n")[0] or type(error).__name__
        raise InputError(f"{what}: is damaged or in another format ({cause})") from error


def require_readable_size(what: str, size: int) -> None:
    if size > MAX_READ_BYTES:
        raise InputError(
            f"{what}: needs {size / 2**30:,.0f} GiB in one piece; "
            f"the limit is {MAX_READ_BYTES // 2**30} GiB"
        )


@dataclass(frozen=True, eq=False)
class Array:
    origin: str
    key: str
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    fetch: Callable[[Index], Values]
    """Given one slice for each axis, returns those values."""
    files: tuple[Array, ...] = ()
    """What each file gave, if several were joined along the first axis."""
    unit: str | None = None
    """Of the values, if the file declares one."""

    @classmethod
    def of(cls, origin: str, key: str, values: Values) -> Array:
        return cls(origin, key, values.shape, values.dtype, values.__getitem__)

    def __str__(self) -> str:
        return f"{self.origin}: '{self.key}'"

    def __len__(self) -> int:
        return self.shape[0]

    def __bool__(self) -> bool:
        return True

    @property
    def nbytes(self) -> int:
        return prod(self.shape) * self.dtype.itemsize

    def read(self, *leading: slice) -> Values:
        """The values under slices of the first axes; by default, everything."""
        index = (*leading, *[slice(None)] * (len(self.shape) - len(leading)))
        count = prod(len(range(size)[part]) for size, part in zip(self.shape, index, strict=True))
        require_readable_size(str(self), count * self.dtype.itemsize)
        with reading(str(self)):
            return np.asarray(self.fetch(index), dtype=self.dtype.newbyteorder("="))

    def blocks(self) -> Iterator[tuple[int, Values]]:
        """The whole array in pieces of bounded size, each with its first row's number."""
        step = max(1, _BLOCK_BYTES * len(self) // self.nbytes)
        for start in range(0, len(self), step):
            yield start, self.read(slice(start, start + step))

    def loaded(self) -> Array:
        return Array.of(self.origin, self.key, np.ascontiguousarray(self.read()))

    def transposed(self, order: Sequence[int]) -> Array:
        inverse = np.argsort(order)
        return replace(
            self,
            files=(),
            shape=tuple(self.shape[axis] for axis in order),
            fetch=lambda index: self.fetch(tuple(index[i] for i in inverse)).transpose(order),
        )

    def with_last_axis_first(self) -> Array:
        last = len(self.shape) - 1
        return self.transposed([last, *range(last)])

    def as_one_row(self) -> Array:
        return self.repeated(1)

    def repeated(self, rows: int) -> Array:
        """Along a new first axis."""

        def fetch(index: Index) -> Values:
            values = np.asarray(self.fetch(index[1:]))
            return np.broadcast_to(values, (len(range(rows)[index[0]]), *values.shape))

        return Array(self.origin, self.key, (rows, *self.shape), self.dtype, fetch)

    def indexed(self, picks: Sequence[int | slice]) -> Array:
        """As NumPy would with a pick for each axis, but lazily. Steps are positive."""
        chosen = [range(size)[pick] for size, pick in zip(self.shape, picks, strict=True)]
        kept = [axis for axis in chosen if isinstance(axis, range)]

        def fetch(index: Index) -> Values:
            parts = iter(index)
            spans = [c[next(parts)] if isinstance(c, range) else range(c, c + 1) for c in chosen]
            values = self.fetch(tuple(slice(span.start, span.stop, span.step) for span in spans))
            return values[tuple(slice(None) if isinstance(c, range) else 0 for c in chosen)]

        return Array(self.origin, self.key, tuple(map(len, kept)), self.dtype, fetch)

    def by_file(self) -> Array:
        """With each file as one sample."""
        return concatenate(
            [file.as_one_row() for file in self.files or [self]], self.origin, self.key
        )


def concatenate(parts: Sequence[Array], origin: str, key: str) -> Array:
    """Join arrays along their first axis, still lazily."""
    first = parts[0]
    for part in parts:
        if not part.shape or part.shape[1:] != first.shape[1:]:
            raise InputError(
                f"{part} has shape {part.shape}, which cannot be joined to {first} "
                f"with shape {first.shape}"
            )
    starts = [0, *accumulate(map(len, parts))]

    def fetch(index: Index) -> Values:
        begin, end, _ = index[0].indices(starts[-1])
        numbers = range(bisect_right(starts, begin) - 1, bisect_right(starts, end - 1))
        return np.concatenate(
            [
                parts[n].fetch((slice(max(begin - starts[n], 0), end - starts[n]), *index[1:]))
                for n in numbers
            ]
        )

    dtype = np.result_type(*{part.dtype for part in parts})
    return Array(origin, key, (starts[-1], *first.shape[1:]), dtype, fetch)


def require_finite(name: object, block: Values, first_row: int = 0) -> None:
    _require(np.isfinite(block), name, block, first_row, "")


def require_positive(name: object, block: Values, first_row: int = 0) -> None:
    cause = "; a Darcy coefficient must be positive, so give its values and not a mask or logarithm"
    _require(block.real > 0, name, block, first_row, cause)


def _require(valid: Values, name: object, block: Values, first_row: int, cause: str) -> None:
    if not valid.all():
        position = first_invalid(valid)
        value = block[position]
        shown = "NaN" if np.isnan(value) else "an infinity" if np.isinf(value) else f"{value:.6g}"
        raise InputError(
            f"{name} holds {shown} in sample {first_row + position[0]}, at {position[1:]}{cause}"
        )


def fingerprint(*arrays: Array) -> str:
    """Changes when the data does."""
    digest = hashlib.sha256()
    for array in arrays:
        for _, block in array.blocks():
            digest.update(np.ascontiguousarray(block).data)
    return digest.hexdigest()
