"""Difference operators on a box of equal cells, for writing equations in a few lines.

Values lie at the cells' centres. Beyond each side is a layer of ghost cells, whose values make the
side's condition hold on it to second order (LeVeque, 2007, chapter 2).
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, reduce

import torch
from torch import Tensor

from selfcompose.core.errors import InputError
from selfcompose.equations.layout import MOST_ASSUMED_CHANNELS

type Coefficient = Tensor | complex
"""A number, or a tensor that broadcasts against the field."""
type SideValue = Coefficient | Callable[..., Coefficient]
"""A number, a function of the coordinates, or a tensor of length 1 along the side's own axis."""

_AXES = "xyz"


@dataclass(frozen=True)
class Robin:
    """The condition `alpha * u + beta * du/dn = value`, where n points out of the box.

    Args:
        alpha: The weight of u. For the forms that it and the others may take, see `Grid`.
        beta: The weight of the outward derivative.
        value: Their weighted sum.

    Example:
        ```python
        import torch

        import selfcompose

        u = torch.ones(1, 8)
        grid = selfcompose.Grid(u, selfcompose.Robin(2, 1, 2))
        assert grid.laplacian(u).abs().max() < 1e-4
        ```
    """

    alpha: SideValue
    beta: SideValue
    value: SideValue = 0.0


class Dirichlet(Robin):
    """The condition `u = value`.

    Args:
        value: Of u on the side. For the forms that it may take, see `Grid`.

    Example:
        ```python
        import torch

        import selfcompose

        u = torch.ones(1, 8)
        grid = selfcompose.Grid(u, selfcompose.Dirichlet(1))
        assert not grid.laplacian(u).any()
        ```
    """

    def __init__(self, value: SideValue = 0.0) -> None:
        super().__init__(1.0, 0.0, value)


class Neumann(Robin):
    """The condition `du/dn = value`, where n points out of the box.

    Args:
        value: Of the outward derivative. For the forms that it may take, see `Grid`.

    Example:
        ```python
        import torch

        import selfcompose

        u = torch.ones(1, 8)
        grid = selfcompose.Grid(u, selfcompose.Neumann(3))
        assert grid.laplacian(u).mean() == 6
        ```
    """

    def __init__(self, value: SideValue = 0.0) -> None:
        super().__init__(0.0, 1.0, value)


@dataclass(frozen=True)
class Periodic:
    """The side is joined to the opposite one.

    Example:
        ```python
        import torch

        import selfcompose

        u = torch.ones(1, 8)
        grid = selfcompose.Grid(u, selfcompose.Periodic())
        assert not grid.derivative(u, 0).any()
        ```
    """


type Side = Robin | Periodic

_HELD_AT_ZERO = Dirichlet()


class Grid:
    """A box of equal cells, with a condition on each side, and derivatives on it.

    The methods act on the last axes of a field, so they also take a system's (sample, channel,
    *grid). They are of second order, except `advection`.

    Args:
        like: The unknown, shaped (sample, *grid), with 1 to 3 axes of at least 2 cells each.
        sides: One condition for all sides, or a mapping that covers them all. Its keys are `x-`,
            `x+`, `y-` and so on, or `x` for both; x, y and z are the grid's axes in order. The
            conditions are `Dirichlet(value)`, `Neumann(value)`, `Robin(alpha, beta, value)` and
            `Periodic()`. Each value is a number, a function of the coordinates, or a tensor that
            broadcasts against the field and has length 1 along the side's own axis.
        size: The box's length, or one for each axis.
        dims: The grid's number of axes. Give it for a system, whose unknown is shaped (sample,
            channel, *grid).

    Attributes:
        spacing: The cells' length along each axis.

    Example:
        ```python
        import torch

        from selfcompose import Dirichlet, Grid, Neumann

        def residual(u, a):
            grid = Grid(u, {"x-": Dirichlet(1), "x+": Dirichlet(0), "y": Neumann(0)})
            return grid.diffusion(u, a)

        x, y = Grid(torch.zeros(1, 8, 8).double()).points
        assert residual((1 - x).expand(1, 8, 8), 2.0).abs().max() < 1e-12
        ```
    """

    def __init__(
        self,
        like: Tensor,
        sides: Side | Mapping[str, Side] = _HELD_AT_ZERO,
        size: float | Sequence[float] = 1.0,
        dims: int | None = None,
    ) -> None:
        self.dims, self._like = like.ndim - 1 if dims is None else dims, like
        self.shape = tuple(like.shape[-self.dims :])
        if not 1 <= self.dims <= min(len(_AXES), like.ndim - 1) or min(self.shape) < 2:
            raise InputError(
                "a Grid needs a field shaped (sample, *grid), with 1 to 3 axes of at least 2 cells "
                f"each, but got {tuple(like.shape)}; for a system, give `dims`"
            )
        if dims is None and min(self.shape) <= MOST_ASSUMED_CHANNELS < max(self.shape):
            raise InputError(
                f"the short axis of a field shaped {tuple(like.shape)} could be channels or space; "
                "give the Grid `dims`, the number of last axes that are space"
            )
        self.size = tuple(size) if isinstance(size, Sequence) else (size,) * self.dims
        if len(self.size) != self.dims or not all(length > 0 for length in self.size):
            raise InputError(f"size must be one positive length, or {self.dims}, but is {size}")
        self.spacing = tuple(length / n for length, n in zip(self.size, self.shape, strict=True))
        self._sides = _paired(sides, self.dims)

    @cached_property
    def points(self) -> tuple[Tensor, ...]:
        """The coordinates of the cells' centres, one tensor for each axis. They broadcast."""
        like = self._like.real
        lines = (torch.arange(n, dtype=like.dtype, device=like.device) + 0.5 for n in self.shape)
        return tuple(
            (self.spacing[axis] * line).view(-1, *[1] * (self.dims - 1 - axis))
            for axis, line in enumerate(lines)
        )

    def derivative(self, u: Tensor, axis: int) -> Tensor:
        """The derivative along `axis`, by central differences."""
        return self._central(self._padded(u, axis), axis)

    def laplacian(self, u: Tensor) -> Tensor:
        """The sum of the second derivatives."""
        return self.diffusion(u, 1.0)

    def diffusion(self, u: Tensor, a: Coefficient | Sequence[Sequence[Coefficient]]) -> Tensor:
        """div(a grad u), for a scalar `a`, or a matrix like `[[a_xx, a_xy], [a_xy, a_yy]]`."""
        axes = range(self.dims)
        if not isinstance(a, Sequence):
            return self.divergence([self.on_faces(a, i) * self.face_slope(u, i, i) for i in axes])
        if [len(row) for row in a] != [self.dims] * self.dims:
            raise InputError(f"the matrix of coefficients must be {self.dims} by {self.dims}")
        return self.divergence(
            [
                _sum([self.on_faces(a[i][j], i) * self.face_slope(u, i, j) for j in axes])
                for i in axes
            ]
        )

    def advection(self, u: Tensor, velocity: Sequence[Coefficient]) -> Tensor:
        """velocity . grad u, by upwind differences, which are of first order but never wiggle."""
        if len(velocity) != self.dims:
            raise InputError(f"the velocity must be a list of {self.dims} parts, one for each axis")
        terms = []
        for axis, part in enumerate(velocity):
            behind, ahead = _ends(self.face_slope(u, axis, axis), axis - self.dims)
            speed = torch.as_tensor(part, dtype=u.real.dtype, device=u.device)
            terms.append(speed * behind.where(speed > 0, ahead))
        return _sum(terms)

    def face_slope(self, u: Tensor, faces: int, axis: int) -> Tensor:
        """The derivative along `axis`, on the faces across the axis `faces`, which has one more."""
        padded = self._padded(u, faces)
        if axis == faces:
            return padded.diff(dim=axis - self.dims) / self.spacing[axis]
        on_faces = torch.add(*_ends(padded, faces - self.dims)) / 2
        return self._central(self._padded(on_faces, axis, faces), axis)

    def on_faces(self, a: Coefficient, axis: int) -> Coefficient:
        """A coefficient on the faces across `axis`, as the mean of the cells on either side."""
        along = axis - self.dims
        if not isinstance(a, Tensor) or a.ndim < -along or a.shape[along] == 1:
            return a
        first, last = a.narrow(along, 0, 1), a.narrow(along, -1, 1)
        if self._sides[axis] is None:
            low = high = (first + last) / 2
        else:
            low = _extrapolated(first, a.narrow(along, 1, 1))
            high = _extrapolated(last, a.narrow(along, -2, 1))
        return torch.cat([low, torch.add(*_ends(a, along)) / 2, high], dim=along)

    def divergence(self, fluxes: Sequence[Tensor]) -> Tensor:
        """What leaves each cell for each unit of volume, given the flux on each axis's faces."""
        pairs = enumerate(zip(fluxes, self.spacing, strict=True))
        return _sum([flux.diff(dim=axis - self.dims) / step for axis, (flux, step) in pairs])

    def _central(self, padded: Tensor, axis: int) -> Tensor:
        behind, ahead = _ends(padded, axis - self.dims, apart=2)
        return (ahead - behind) / (2 * self.spacing[axis])

    def _padded(self, u: Tensor, axis: int, faces: int | None = None) -> Tensor:
        """With a ghost cell at each end of `axis`. The values lie on `faces`, if that is given."""
        along, sides, step = axis - self.dims, self._sides[axis], self.spacing[axis]
        ends = u.narrow(along, 0, 1), u.narrow(along, -1, 1)
        if sides is None:
            return torch.cat([ends[1], u, ends[0]], dim=along)
        ghosts = []
        for end, (side, inner) in enumerate(zip(sides, ends, strict=True)):
            parts = [self._on_side(part, axis, end) for part in (side.alpha, side.beta, side.value)]
            alpha, beta, value = (
                parts if faces is None else (self.on_faces(p, faces) for p in parts)
            )
            ghosts.append((value - (alpha / 2 - beta / step) * inner) / (alpha / 2 + beta / step))
        return torch.cat([ghosts[0], u, ghosts[1]], dim=along)

    def _on_side(self, value: SideValue, axis: int, end: int) -> Coefficient:
        if callable(value):
            points = list(self.points)
            points[axis] = points[axis].new_tensor(end * self.size[axis])
            return value(*points)
        along = axis - self.dims
        if isinstance(value, Tensor) and value.ndim >= -along and value.shape[along] != 1:
            raise InputError(
                f"a value on the side {_AXES[axis]}{'-+'[end]} has shape {tuple(value.shape)}, but "
                f"must have length 1 along {_AXES[axis]}, which is its axis {along}"
            )
        return value


def _paired(sides: Side | Mapping[str, Side], dims: int) -> list[tuple[Robin, Robin] | None]:
    """The two conditions of each axis, or None if it is periodic."""
    names = list(_AXES[:dims])
    given = sides if isinstance(sides, Mapping) else dict.fromkeys(names, sides)
    if unknown := set(given) - {name + end for name in names for end in ("", "-", "+")}:
        raise InputError(f"a grid of {dims} axes has no side {', '.join(sorted(unknown))}")
    pairs: list[tuple[Robin, Robin] | None] = []
    for name in names:
        match [given.get(name + end, given.get(name)) for end in "-+"]:
            case Robin() as low, Robin() as high:
                pairs.append((low, high))
            case Periodic(), Periodic():
                pairs.append(None)
            case low, high:
                raise InputError(
                    f"the sides {name}- and {name}+ each need a condition, like Dirichlet(0), or "
                    f"must both be Periodic(), but are {low} and {high}"
                )
    return pairs


def _ends(values: Tensor, dim: int, apart: int = 1) -> tuple[Tensor, Tensor]:
    """The lower and the upper of each pair of values that lie so far apart."""
    count = values.shape[dim] - apart
    return values.narrow(dim, 0, count), values.narrow(dim, apart, count)


def _extrapolated(outer: Tensor, inner: Tensor) -> Tensor:
    """Half a cell beyond `outer`, linearly. The change is limited, so that the sign is kept."""
    change, most = (outer - inner) / 2, outer.abs() / 2
    return outer + change.where(change.abs() <= most, change.sgn() * most)


def _sum(terms: Sequence[Tensor]) -> Tensor:
    return reduce(torch.add, terms)
