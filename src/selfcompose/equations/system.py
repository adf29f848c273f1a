"""The user's function with its inputs bound: its residuals, and the stencils of its Jacobians."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import product
from typing import Annotated, Any

import torch
from pydantic import Field
from torch import Tensor

from selfcompose.core.config import Config
from selfcompose.core.errors import InputError, keyword
from selfcompose.core.grids import first_invalid
from selfcompose.core.krylov import norm
from selfcompose.equations.footprint import part
from selfcompose.equations.layout import Layout
from selfcompose.equations.probing import probe
from selfcompose.equations.stencil import Stencil
from selfcompose.operators.layers.adaconv import Linear

type Residual = Callable[..., Tensor]
"""The user's equation, `residual(u, *inputs)`, which is zero at the solution."""

MOST_REACH = 4
"""Enough for central differences of eighth order. Probing takes (2 reach + 1) ** dims products."""
_AGREEMENT = 1e-9
"""Two ways to one product differ by rounding, about 1e-15, and by far more if one is wrong."""


class Pattern(Config):
    """Which points an equation may read."""

    reach: tuple[Annotated[int, Field(ge=1, le=MOST_REACH)], ...]
    periodic: tuple[bool, ...]


class NotLocalError(InputError):
    """The equation reads points that its pattern does not hold."""


@dataclass(frozen=True)
class System:
    """A batch of equations. Unknowns and residuals are real fields in double precision."""

    function: Residual
    inputs: tuple[Any, ...]
    layout: Layout

    def __call__(self, fields: Tensor) -> Tensor:
        return self.layout.to_fields(self._evaluate(fields))

    def _evaluate(self, fields: Tensor) -> Tensor:
        # The copy lets a function write boundary values into its argument.
        u = self.layout.from_fields(fields).clone()
        try:
            result = self.function(u, *self.inputs)
        except (RuntimeError, TypeError, IndexError, AttributeError) as error:
            if isinstance(error, torch.OutOfMemoryError):
                raise
            given = ", ".join(map(_described, self.inputs)) or "none"
            raise InputError(
                f"the residual failed for u of {_described(u)} and the inputs {given}: {error}"
            ) from error
        if not isinstance(result, Tensor):
            raise InputError(f"the residual must return a tensor, not {type(result).__name__}")
        if result.shape != u.shape:
            raise InputError(
                f"the residual has shape {tuple(result.shape)}, but must have the shape of u, "
                f"{tuple(u.shape)}: one equation for each unknown of each sample"
            )
        if result.dtype not in (torch.float64, u.dtype):
            raise InputError(f"the residual is {result.dtype}, but must be {u.dtype}, as u is")
        return result

    def real_or_complex(self, samples: int, device: torch.device) -> System:
        """The unknown is complex if the residual of a real one is, or if a real one fails."""
        layout = self.layout
        zeros = torch.zeros(
            samples, layout.channels, *layout.grid, dtype=torch.float64, device=device
        )
        as_complex = replace(self, layout=layout.model_copy(update={"is_complex": True}))
        try:
            self(zeros)
        except InputError as error:
            with suppress(InputError):
                if as_complex._evaluate(torch.cat([zeros, zeros], dim=1)).is_complex():
                    return as_complex
            raise error from error.__cause__
        return self

    def require_separate(self, fields: Tensor) -> None:
        """Refuse a function that mixes up samples, and so would pose another equation."""
        if len(fields) == 1:
            return
        inputs = tuple(v[-1:] if isinstance(v, Tensor) and v.ndim else v for v in self.inputs)
        with torch.no_grad():
            fields = fields + noise(fields).abs()
            alone, among = replace(self, inputs=inputs)(fields[-1:]), self(fields)[-1:]
        if norm((alone - among).nan_to_num(0, 0, 0)) > _AGREEMENT * norm(alone.nan_to_num(0, 0, 0)):
            raise InputError(
                "a sample's residual changes with the other samples in its batch. An input with a "
                "number for each sample must broadcast along the first axis, like (sample, 1, 1)"
            )

    def jacobian(self, fields: Tensor, pattern: Pattern) -> Stencil:
        """The derivative at `fields`, checked against a product that it was not made from."""
        pull_back = self.pull_back(fields)
        # Autograd gives products with the transpose, for any function and in one pass each.
        transposed = probe(
            lambda probes: torch.stack([pull_back(one) for one in probes]),
            fields,
            pattern.reach,
            pattern.periodic,
        ).pruned()
        test = noise(fields)
        expected = pull_back(test)
        require_finite("the residual's derivative", expected, self.layout)
        if not (norm(transposed(test) - expected) <= _AGREEMENT * norm(expected)).all():
            raise NotLocalError(
                "the residual is not local: some of its values depend on u at points more than "
                f"{max(pattern.reach)} steps away, or on other samples"
            )
        return transposed.transposed()

    def pull_back(self, fields: Tensor) -> Linear:
        """The product with the transposed Jacobian at `fields`."""
        with torch.enable_grad():
            point = fields.detach().requires_grad_()
            residual = self(point)

        def apply(cotangent: Tensor) -> Tensor:
            gradient = None
            if residual.requires_grad:
                (gradient,) = torch.autograd.grad(
                    residual, point, cotangent, True, allow_unused=True
                )
            if gradient is None:
                raise InputError(
                    "the residual does not depend on u in a way that torch can differentiate; "
                    "write it with torch's functions, without NumPy or detach"
                )
            return gradient

        return apply

    def pattern(self, fields: Tensor) -> Pattern:
        """Find what the rows at the grid's corners, sides and middle read, at or near `fields`."""
        grid = self.layout.grid
        reach, periodic = [1] * len(grid), [False] * len(grid)
        # A term like (du/dx)² reads nothing at u = 0, and an upwind one reads only one side.
        for point in (fields, fields + noise(fields), fields - noise(fields)):
            pull_back, weights = self.pull_back(point), noise(fields)
            for row in product(*({0, size // 2, size - 1} for size in grid)):
                cotangent = torch.zeros_like(fields)
                here = [slice(index, index + 1) for index in row]
                part(cotangent, here).copy_(part(weights, here))
                read = pull_back(cotangent).nan_to_num(0, 0, 0).flatten(0, 1).any(dim=0).nonzero()
                for axis, steps in enumerate((read - read.new_tensor(row)).abs().T):
                    for step in steps.unique().tolist():
                        periodic[axis] |= 2 * step > grid[axis] + 1
                        reach[axis] = max(reach[axis], min(step, grid[axis] - step))
        if max(reach) > MOST_REACH:
            raise NotLocalError(
                f"the residual is not local: one of its values depends on u {max(reach)} steps "
                f"away, and the most is {MOST_REACH}. Sums, means and FFTs over the grid do that"
            )
        # Rows that were not tried may read farther, which the check of the whole stencil shows.
        while True:
            pattern = Pattern(reach=tuple(reach), periodic=tuple(periodic))
            try:
                self.jacobian(fields, pattern)
                return pattern
            except NotLocalError:
                if min(reach) == MOST_REACH:
                    raise
                reach = [min(steps + 1, MOST_REACH) for steps in reach]


def require_finite(name: str, fields: Tensor, layout: Layout) -> None:
    if not fields.sum().isfinite():
        values = layout.from_fields(fields.detach())
        position = first_invalid(values.isfinite().numpy(force=True))
        raise InputError(
            f"{name} is not finite: it is {values[position].item()} at the point {position[1:]}. "
            f"If that is only so at u = 0, start elsewhere with {keyword('guess')}"
        )


def noise(like: Tensor) -> Tensor:
    """Values between -1 and 1 that use up none of the caller's random numbers."""
    values = torch.empty(like.shape, dtype=like.dtype, device=like.device)
    return values.uniform_(-1, 1, generator=torch.Generator(like.device).manual_seed(0))


def _described(value: object) -> str:
    if not isinstance(value, Tensor):
        return repr(value)
    return f"{tuple(value.shape)} {str(value.dtype).removeprefix('torch.')}"
