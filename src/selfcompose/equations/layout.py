"""How the user's unknown is shaped, and how that maps to real fields (sample, channel, *grid)."""

from collections.abc import Sequence
from typing import Literal

import torch
from pydantic import Field
from torch import Tensor

from selfcompose.core.config import Config
from selfcompose.core.errors import InputError, keyword

type ChannelAxis = Literal["first", "last", "none"]

MOST_ASSUMED_CHANNELS = 4
"""A first or last axis this short is taken as channels. If it was space after all, the answer is
the same, since channels may couple in any way."""


class Layout(Config):
    """Of one sample of the unknown. A complex channel becomes two real ones."""

    shape: tuple[int, ...] = Field(min_length=1, max_length=4)
    channel_axis: ChannelAxis
    is_complex: bool = False

    @property
    def grid(self) -> tuple[int, ...]:
        return self.shape[self.grid_axes(len(self.shape))]

    @property
    def components(self) -> int:
        """The user's channels."""
        return {"first": self.shape[0], "last": self.shape[-1], "none": 1}[self.channel_axis]

    @property
    def channels(self) -> int:
        return self.components * (1 + self.is_complex)

    def grid_axes(self, ndim: int) -> slice:
        """Where the grid lies in an array that ends like the unknown."""
        end = ndim - (self.channel_axis == "last")
        return slice(end - len(self.shape) + (self.channel_axis != "none"), end)

    def on(self, grid: Sequence[int]) -> Layout:
        shape = list(self.shape)
        shape[self.grid_axes(len(shape))] = grid
        return self.model_copy(update={"shape": tuple(shape)})

    def to_fields(self, u: Tensor) -> Tensor:
        if self.channel_axis == "none":
            u = u.unsqueeze(1)
        elif self.channel_axis == "last":
            u = u.movedim(-1, 1)
        if not self.is_complex:
            return u
        return (
            torch.view_as_real(u.to(torch.complex128).resolve_conj()).movedim(-1, 2).flatten(1, 2)
        )

    def from_fields(self, fields: Tensor) -> Tensor:
        if self.is_complex:
            fields = torch.complex(*fields.unflatten(1, (-1, 2)).unbind(2))
        if self.channel_axis == "none":
            return fields.squeeze(1)
        return fields.movedim(1, -1).contiguous() if self.channel_axis == "last" else fields


def layout_of(shape: int | Sequence[int], channel_axis: ChannelAxis | None) -> Layout:
    """From the options that a user gave."""
    sizes = as_shape(shape)
    if channel_axis is None:
        is_short = [len(sizes) > 1 and sizes[end] <= MOST_ASSUMED_CHANNELS for end in (0, -1)]
        channel_axis = "first" if is_short[0] else "last" if is_short[1] else "none"
    if channel_axis not in ("first", "last", "none"):
        raise InputError(f"{keyword('channel_axis')} is first, last or none, not '{channel_axis}'")
    if not 1 <= len(sizes) - (channel_axis != "none") <= 3:
        raise InputError(
            f"{keyword('shape')} is {sizes}, but must be that of one solution, with a grid of 1 to "
            f"3 axes; if it also has an axis of channels, say which with {keyword('channel_axis')}"
        )
    return Layout(shape=sizes, channel_axis=channel_axis)


def as_shape(shape: int | Sequence[int]) -> tuple[int, ...]:
    sizes = tuple(shape) if isinstance(shape, Sequence) else (shape,)
    if not sizes or not all(hasattr(size, "__index__") and size > 0 for size in sizes):
        raise InputError(f"{keyword('shape')} must be positive whole numbers, but is {shape}")
    return tuple(map(int, sizes))
