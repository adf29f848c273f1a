"""What solving one source in one medium gives."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

from selfcompose.io.arrays import Values

type PullBack = Callable[[Mapping[str, Values]], tuple[Values, Values]]
"""From a loss's gradients in some of the arrays, to those in the coefficient and the source.

It is the adjoint method (Giles and Pierce, 2000). If A u = f, and g is the gradient in u, then the
adjoint v solves A v = g, since A is symmetric. The gradient in f is v, and that in an edge's
conductance is minus the product of the differences of u and of v along it. So one more solve gives
both, and no iterate need be stored.
"""


class Answer(NamedTuple):
    arrays: dict[str, Values]
    """By their keys in the output."""
    depth: int
    residual: float
    pull_back: PullBack
