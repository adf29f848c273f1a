"""Coefficients and sources of any size. Extreme ones are scaled exactly, by powers of two."""

from math import frexp, isfinite, ldexp, log10
from typing import NamedTuple

import numpy as np

from selfcompose.core.errors import InputError
from selfcompose.darcy.iteration import greatest
from selfcompose.darcy.layout import Flat
from selfcompose.darcy.refinement import Solution, converge
from selfcompose.darcy.stencil import Stencil

_MOST_CONTRAST = 1e100
"""The solution spans as many decades as the coefficient, and norms square it. With this limit,
and `_MODERATE_EXPONENT`, those squares stay within the range of double precision."""

_MODERATE_EXPONENT = 32
"""A field whose greatest value lies within so many powers of two from 1 is not scaled."""

_SPARE_BITS = 10
"""Below the least normal number, values lose bits. The tightest tolerance can spare so many."""


def exponent_of_coefficient(least: float, most: float) -> int:
    """The power of two to divide a coefficient by, whose positive values have this range."""
    if most / _MOST_CONTRAST > least:
        raise InputError(
            f"the coefficient runs from {least:.3g} to {most:.3g}, but double precision allows a "
            f"contrast of at most {_MOST_CONTRAST:.0e} within a map"
        )
    return _unless_moderate(frexp(most)[1])


def _unless_moderate(exponent: int) -> int:
    return exponent if abs(exponent) > _MODERATE_EXPONENT else 0


def rescale(values: Flat, exponent: int) -> Flat:
    """Multiply by a power of two, in place."""
    # In parts, because the whole power may be out of range where the product is not.
    while exponent:
        part = max(-1000, min(exponent, 1000))
        values *= ldexp(1.0, part)
        exponent -= part
    return values


class Equations(NamedTuple):
    """The operator of a coefficient, as a stencil of moderate size times a power of two."""

    stencil: Stencil
    exponent: int

    def solve(
        self, source: Flat, tolerance: float, flows: Flat | None = None, drop: float = 0.0
    ) -> Solution:
        """Like `refinement.converge`, for a source of any size, which this may overwrite.

        `flows` are those of the stencil, and so leave out the power of two.
        """
        sizes = ((greatest(source), self.exponent), (drop, 0))
        if not all(isfinite(size) for size, _ in sizes):
            raise InputError("a source, a drop of pressure or a gradient is not finite")
        exponent = max((frexp(size)[1] - shift for size, shift in sizes if size), default=0)
        exponent = _unless_moderate(exponent)
        if flows is not None:
            rescale(flows, -exponent)
        rescale(source, -exponent - self.exponent)
        solution = converge(self.stencil, source, tolerance, flows, ldexp(drop, -exponent))
        if exponent and (size := greatest(solution.pressure)):
            power = frexp(size)[1] + exponent
            if not np.finfo(float).minexp - _SPARE_BITS < power <= np.finfo(float).maxexp:
                raise InputError(
                    f"the solution is about 1e{power * log10(2):.0f}, which double precision "
                    "cannot hold; give the coefficient or the source in other units"
                )
        if flows is not None:
            rescale(flows, exponent)
        rescale(solution.pressure, exponent)
        return solution
