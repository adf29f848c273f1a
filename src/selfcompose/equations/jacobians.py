"""The matrices that a cycle is trained on, from the user's samples."""

from contextlib import suppress
from functools import cache
from itertools import islice
from math import prod
from typing import Any

import numpy as np
import torch
from torch import Tensor

from selfcompose.core import loop
from selfcompose.core.errors import ConvergenceError
from selfcompose.core.resampling import resize
from selfcompose.core.tensors import widened
from selfcompose.equations.balancing import balanced
from selfcompose.equations.batch import Batch
from selfcompose.equations.checkpoint import Header
from selfcompose.equations.inputs import Inputs, is_array, resized
from selfcompose.equations.newton import NewtonKrylov
from selfcompose.equations.preconditioner import cycle_precision
from selfcompose.equations.stencil import Stencil
from selfcompose.equations.system import Residual, System, noise

# These bound the time and the memory that the matrices take. The cycle's networks see one point at
# a time, so even a few samples hold very many examples.
_MOST_SAMPLES, _FEWEST_SAMPLES, _MOST_UNKNOWNS = 64, 5, 2**21
"""Samples are used until they hold so many unknowns in all, within these limits."""
_REFINEMENTS, _REFINED_SAMPLES, _MOST_REFINED_UNKNOWNS = (2, 4), 6, 2**19
_MOST_HELD_OUT = 4
_ROUGH_TOLERANCE, _ROUGH_DEPTH = 1e-2, 30
"""A solution this rough has about the Jacobian of the exact one."""


class Jacobians:
    """Each is made when it is first asked for, and then kept.

    A nonlinear equation has one at the first guess, and one at a rough solution from the classical
    cycle. A finer grid has other stencils, in which diffusion outweighs all else. To meet those,
    some samples are interpolated onto finer grids, if the function takes them.

    Attributes:
        training: The samples to train on.
        held_out: Those for validation. With under five samples, they are the same.
        refinements: The factors by which the grid can be refined.
    """

    def __init__(
        self,
        function: Residual,
        inputs: Inputs,
        guesses: Tensor,
        header: Header,
        device: torch.device,
    ) -> None:
        self.function, self.inputs, self.guesses = function, inputs, guesses
        self.header, self.device = header, device
        self.classical = header.untrained().to(device)
        self.matrix, self._rough_solution = cache(self._matrix), cache(self._solve_roughly)
        layout = header.layout
        unknowns = layout.channels * prod(layout.grid)
        wanted = min(max(_FEWEST_SAMPLES, _MOST_UNKNOWNS // unknowns), _MOST_SAMPLES)
        rows = np.random.default_rng(0).permutation(inputs.count)[:wanted].tolist()
        count = min(len(rows) // 5, _MOST_HELD_OUT)
        self.training, self.held_out = rows[count:], rows[:count] or rows
        self.is_linear = self._is_linear(rows[-1])
        self.refinements = [
            factor
            for factor in _REFINEMENTS
            if unknowns * factor ** len(layout.grid) <= _MOST_REFINED_UNKNOWNS
            and self._takes(factor)
        ]

    def draw(self, rng: np.random.Generator) -> Stencil:
        """Half of the draws are on the user's own grid."""
        factor = int(rng.choice(self.refinements)) if self.refinements and rng.random() < 0.5 else 1
        row = int(rng.choice(self.training[: _REFINED_SAMPLES if factor > 1 else None]))
        return self.matrix(row, not self.is_linear and rng.random() < 0.5, factor)

    def validation(self) -> list[Stencil]:
        rows = np.resize(self.held_out, _MOST_HELD_OUT).tolist()
        return [
            self.matrix(row, not self.is_linear and i % 2 == 1, 1) for i, row in enumerate(rows)
        ]

    def batch(self, row: int, tolerance: float, max_depth: int) -> tuple[Batch, Tensor]:
        """One sample with the classical cycle, and its first guess."""
        layout = self.header.layout
        system = System(self.function, self.inputs.rows(slice(row, row + 1), self.device), layout)
        guess = layout.to_fields(widened(self.guesses[row : row + 1].to(self.device))).clone()
        return Batch(system, self.header.pattern, self.classical, tolerance, max_depth), guess

    @torch.no_grad()
    def _matrix(self, row: int, near_solution: bool, factor: int) -> Stencil:
        batch, point = self.batch(row, _ROUGH_TOLERANCE, _ROUGH_DEPTH)
        system, point = batch.system, self._rough_solution(row) if near_solution else point
        if factor > 1:
            system = _refined(system, factor)
            point = resize(point, system.layout.grid)
        jacobian = system.jacobian(point, batch.pattern)
        return balanced(jacobian, cycle_precision(jacobian)).matrix

    def _solve_roughly(self, row: int) -> Tensor:
        batch, best = self.batch(row, _ROUGH_TOLERANCE, _ROUGH_DEPTH)
        iteration, (problem, start) = NewtonKrylov(), batch.problem(best)
        with suppress(ConvergenceError):
            for state in islice(loop.states(iteration, problem, start), _ROUGH_DEPTH):
                best = iteration.read(problem, state)
                if iteration.error(problem, state).max() <= _ROUGH_TOLERANCE:
                    break
        return best

    @torch.no_grad()
    def _is_linear(self, row: int) -> bool:
        batch, guess = self.batch(row, _ROUGH_TOLERANCE, _ROUGH_DEPTH)
        test = noise(guess)
        points = guess, guess + test, self._rough_solution(row)
        first, *others = (batch.system.pull_back(point)(test) for point in points)
        return all(torch.equal(first, other) for other in others)

    def _takes(self, factor: int) -> bool:
        """A function may be written for one grid alone, and may then fail in any way."""
        with suppress(Exception):
            self.matrix(self.training[0], False, factor)
            return True
        return False


def _refined(system: System, factor: int) -> System:
    old = system.layout.grid
    new = [factor * size for size in old]

    def refine(value: Any) -> Any:
        if not is_array(value):
            return value
        for axis, size in enumerate(resized(value.shape[1:], old, new), start=1):
            if size != value.shape[axis]:
                places = torch.linspace(0, value.shape[axis] - 1, size, device=value.device)
                if value.dtype == torch.bool:
                    value = value.index_select(axis, places.round().long())
                    continue
                low, high = (
                    value.index_select(axis, end.long()) for end in (places.floor(), places.ceil())
                )
                shares = places.frac().to(value.dtype).view(-1, *[1] * (value.ndim - 1 - axis))
                value = torch.lerp(low, high, shares)
        return value

    return System(system.function, tuple(map(refine, system.inputs)), system.layout.on(new))
