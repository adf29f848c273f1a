"""The arguments of a residual after u: which hold samples, and which show the grid's size."""

import inspect
from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Number
from typing import Any

import torch
from torch import Tensor

from selfcompose.core.config import Config
from selfcompose.core.errors import InputError, keyword
from selfcompose.core.grids import first_invalid
from selfcompose.core.tensors import to_tensor, widened
from selfcompose.equations.layout import Layout
from selfcompose.equations.system import MOST_REACH, Residual


class Argument(Config):
    """What one input was like in training."""

    name: str
    shape: tuple[int, ...] | None
    """Of one sample. It is None for a number that all samples shared."""


@dataclass(frozen=True)
class Inputs:
    """Numbers, and arrays whose first axis has one entry for each sample or one for all."""

    values: tuple[Any, ...]
    is_stack: bool
    """Whether any came with an axis of samples."""

    @property
    def count(self) -> int:
        return max((len(value) for value in self.values if is_array(value)), default=1)

    def rows(self, rows: slice, device: torch.device) -> tuple[Any, ...]:
        """What the residual is given for these samples: each array in double, with one for each."""
        count = len(range(self.count)[rows])

        def part(value: Any) -> Any:
            if not isinstance(value, Tensor):
                return value
            value = (value[rows] if value.ndim and len(value) > 1 else value).to(device)
            value = value if value.dtype == torch.bool else widened(value)
            # Autograd refuses a tensor that was made in inference mode.
            value = value.clone() if value.is_inference() else value
            return value.expand(count, *value.shape[1:]) if value.ndim else value

        return tuple(map(part, self.values))


def is_array(value: object) -> bool:
    return isinstance(value, Tensor) and value.ndim > 0


def training_inputs(
    function: Residual, given: Sequence[Any], layout: Layout
) -> tuple[Inputs, tuple[Argument, ...]]:
    """An array's first axis counts samples, unless the array is one field on the grid."""
    names = _names(function, len(given))
    values = list(map(_converted, names, given, strict=True))
    may_be_one = [is_array(value) and _is_one_field(value, layout) for value in values]
    sure = {len(v) for v, one in zip(values, may_be_one, strict=True) if is_array(v) and not one}
    is_single = []
    for name, value, one in zip(names, values, may_be_one, strict=True):
        could_count = one and len(value) in sure
        if could_count and value.ndim == 1:
            raise InputError(
                f"`{name}` has {len(value)} values, which could be one for each sample or one for "
                f"each point; shape it ({len(value)}, 1) or (1, {len(value)})"
            )
        is_single.append(one and not (could_count and value.ndim > len(layout.grid)))
    inputs = _stacked(names, values, is_single)
    shapes = (tuple(value.shape[1:]) if is_array(value) else None for value in inputs.values)
    return inputs, tuple(Argument(name=n, shape=s) for n, s in zip(names, shapes, strict=True))


def solving_inputs(
    arguments: Sequence[Argument], given: Sequence[Any], trained: Layout, asked: Layout | None
) -> tuple[Inputs, Layout]:
    """The inputs, each read as in training, and the unknown's layout on their grid."""
    names = [argument.name for argument in arguments]
    if len(given) != len(names):
        raise InputError(
            f"the solver takes {len(names)} inputs ({', '.join(names)}), but got {len(given)}"
        )
    values = list(map(_converted, names, given, strict=True))
    layout = asked or trained.on(_grid_shown(arguments, values, trained))
    is_single = []
    for position, (argument, value) in enumerate(zip(arguments, values, strict=True)):
        if argument.shape is None:
            is_single.append(is_array(value) and _is_one_field(value, layout))
            continue
        if not is_array(value):
            shape = resized(argument.shape, trained.grid, layout.grid)
            value = values[position] = _converted(argument.name, [value])[0].expand(shape)
        elif value.ndim - len(argument.shape) not in (0, 1):
            raise InputError(
                f"`{argument.name}` has shape {tuple(value.shape)}, but must have "
                f"{len(argument.shape)} axes like one sample in training, {argument.shape}, or an "
                "axis of samples before those"
            )
        is_single.append(value.ndim == len(argument.shape))
    return _stacked(names, values, is_single), layout


def first_guess(guess: Any, inputs: Inputs, layout: Layout) -> Tensor:
    """Shaped (sample, *shape), as a view. None stands for zero."""
    values = to_tensor(0.0 if guess is None else guess, getattr(guess, "device", "cpu")).detach()
    shape = (inputs.count, *layout.shape)
    if values.shape not in ((), layout.shape, (1, *layout.shape), shape):
        raise InputError(
            f"{keyword('guess')} has shape {tuple(values.shape)}, but must be a number, or shaped "
            f"like one solution, {layout.shape}, or like all, {shape}"
        )
    if values.is_complex() and not layout.is_complex:
        raise InputError(f"{keyword('guess')} is complex, but the equation is real")
    return values.expand(shape)


def resized(shape: Sequence[int], old: Sequence[int], new: Sequence[int]) -> tuple[int, ...]:
    """The shape that an input on the grid `old` has on the grid `new`."""
    start, sizes = _grid_start(shape, old), []
    for position, size in enumerate(shape):
        # An input that does not cover the grid, like the values on a side, may follow any axis.
        axes = [a for a in range(len(old)) if start is None or a == position - start]
        change = next((new[a] - old[a] for a in axes if _is_near(size, old[a])), 0)
        sizes.append(size + change)
    return tuple(sizes)


def _names(function: Residual, count: int) -> list[str]:
    """Of the first `count` parameters after u."""
    try:
        signature = inspect.signature(function)
        signature.bind(*range(1 + count))
    except TypeError as error:
        raise InputError(
            f"the equation must be a function of u and {count} more inputs, but: {error}"
        ) from None
    named = [p.name for p in signature.parameters.values() if p.kind < p.VAR_POSITIONAL][1:]
    return [named[i] if i < len(named) else f"input {i + 1}" for i in range(count)]


def _converted(name: str, value: Any) -> Any:
    """A Python number stays one, and a mask keeps its truth values."""
    tensor = to_tensor(value, value.device if isinstance(value, Tensor) else "cpu")
    if not tensor.numel():
        raise InputError(f"`{name}` is empty")
    if not tensor.detach().sum().isfinite() and not tensor.isfinite().all():
        position = first_invalid(tensor.isfinite().numpy(force=True))
        raise InputError(f"`{name}` is not finite: it is {tensor[position].item()} at {position}")
    if isinstance(value, Number):
        return value
    return tensor.bool() if str(getattr(value, "dtype", "")).endswith("bool") else tensor


def _stacked(names: Sequence[str], values: Sequence[Any], is_single: Sequence[bool]) -> Inputs:
    stacks = [v[None] if one else v for v, one in zip(values, is_single, strict=True)]
    counts = {name: len(v) for name, v in zip(names, stacks, strict=True) if is_array(v)}
    if len(set(counts.values()) - {1}) > 1:
        listed = ", ".join(f"`{name}` has {count}" for name, count in counts.items())
        raise InputError(
            f"the inputs must hold equally many samples along their first axes, but {listed}. "
            "Give one that all samples share a first axis of length 1"
        )
    is_stack = any(is_array(v) and not one for v, one in zip(values, is_single, strict=True))
    return Inputs(tuple(stacks), is_stack)


def _is_near(size: int, points: int) -> bool:
    """An input may lie on the faces, or include the boundary, and so be a little longer."""
    return size > 1 and abs(size - points) <= min(2 * MOST_REACH, max(1, points // 4))


def _is_one_field(array: Tensor, layout: Layout) -> bool:
    shape = tuple(array.shape)
    covers = len(shape) == len(layout.grid) and all(map(_is_near, shape, layout.grid, strict=True))
    return covers or shape == layout.shape


def _grid_start(shape: Sequence[int], grid: Sequence[int]) -> int | None:
    """The axis of `shape` at which the grid's axes begin, if it has them all."""
    for start in range(len(shape) - len(grid), -1, -1):
        sizes = shape[start : start + len(grid)]
        if max(sizes) > 1 and all(
            s == 1 or _is_near(s, n) for s, n in zip(sizes, grid, strict=True)
        ):
            return start
    return None


def _grid_shown(arguments: Sequence[Argument], values: Sequence[Any], trained: Layout) -> list[int]:
    """The grid on which the inputs are as much longer than it as they were in training."""
    shown: list[dict[str, int]] = [{} for _ in trained.grid]
    for argument, value in zip(arguments, values, strict=True):
        old = argument.shape
        if not (old and is_array(value) and value.ndim >= len(old)):
            continue
        start, new = _grid_start(old, trained.grid), value.shape[-len(old) :]
        for axis, points in enumerate(trained.grid):
            if start is not None and min(old[start + axis], new[start + axis]) > 1:
                shown[axis][argument.name] = points + new[start + axis] - old[start + axis]
    for axis, sizes in enumerate(shown):
        if len(set(sizes.values())) > 1:
            listed = ", ".join(f"`{name}` has {size}" for name, size in sizes.items())
            raise InputError(f"the inputs lie on different grids: along its axis {axis}, {listed}")
    return [next(iter(s.values()), n) for s, n in zip(shown, trained.grid, strict=True)]
