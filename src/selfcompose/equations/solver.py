"""`Solver`: a learned cycle with the equation that it solves."""

from collections.abc import Sequence
from copy import deepcopy
from dataclasses import dataclass
from math import prod
from typing import Any

import numpy as np
import torch
from numpy.typing import DTypeLike, NDArray
from torch import Tensor

from selfcompose.core.errors import ConvergenceError, InputError, keyword
from selfcompose.core.progress import Progress, silent
from selfcompose.core.tensors import Field, widened
from selfcompose.equations.batch import Batch
from selfcompose.equations.checkpoint import Header
from selfcompose.equations.cycle import LearnedCycle
from selfcompose.equations.inputs import first_guess, solving_inputs
from selfcompose.equations.layout import Layout, as_shape
from selfcompose.equations.system import Residual, System
from selfcompose.training.record import Record

_BATCH_UNKNOWNS = 2**17
"""Small problems are solved together, up to so many unknowns, to share Python's overhead."""


@dataclass(frozen=True, repr=False)
class Solved:
    """What `Solver.solve` returns. `np.asarray` of it gives the solution.

    Attributes:
        solution: In double precision, on the device of the inputs. It has an axis of samples if any
            input had one.
        depth: The number of compositions that the slowest sample took.
        residual: The greatest norm of a sample's residual, relative to that at u = 0. It comes from
            calling the equation on the solution.
        fell_back: Whether the learned cycle stalled on a sample, so that the classical one finished
            it. The answer is as accurate, but such inputs deserve training.
    """

    solution: Tensor
    depth: int
    residual: float
    fell_back: bool

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        return np.array(self.solution.numpy(force=True), dtype, copy=copy)

    def __repr__(self) -> str:
        note = ", by the classical cycle" if self.fell_back else ""
        shape = tuple(self.solution.shape)
        return f"Solved(shape {shape}, depth {self.depth}, residual {self.residual:.2g}{note})"


@dataclass(frozen=True, repr=False)
class Solver:
    """Solves one equation to a tolerance. Get one from `learn_solver` or `load`.

    Attributes:
        equation: The residual function.
        header: The shapes that it was trained on, and which points it reads.
        network: The cycle's weights.
        record: The history of the training, unless the solver was loaded.
    """

    equation: Residual
    header: Header
    network: LearnedCycle
    record: Record | None = None

    def solve(
        self,
        *inputs: Field,
        tolerance: float = 1e-6,
        guess: Field | None = None,
        shape: int | Sequence[int] | None = None,
        max_depth: int = 1000,
        progress: Progress = silent,
    ) -> Solved:
        """Compose until the true residual is within the tolerance.

        The solution is differentiable in every tensor that the equation reads, at the cost of one
        more linear solve.

        Args:
            inputs: The equation's arguments after u, on any grid size. Each is one sample, a stack
                of them, or a number that stands for a constant array.
            tolerance: On the norm of each sample's residual, relative to that at u = 0. If that is
                zero or not finite, it is relative to the residual at `guess`.
            guess: Where to start: a number, one solution or a stack. It is zero by default.
            shape: Of one solution. By default it follows the grid of the inputs, or if none of
                them is a field, it is that of the training.
            max_depth: The most compositions to try.
            progress: Called with the fraction done and a short status.

        Returns:
            The solution, and the depth and residual that were reached.

        Raises:
            InputError: If the shapes do not match, or the residual is not finite or not local.
            ConvergenceError: If the tolerance cannot be reached.
        """
        if not 0 < tolerance < 1:
            raise InputError(f"{keyword('tolerance')} must lie between 0 and 1, not {tolerance}")
        if max_depth < 1:
            raise InputError(f"{keyword('max_depth')} must be at least 1")
        header, wants_gradients, outcomes = self.header, torch.is_grad_enabled(), []
        # Probing needs autograd, even if the caller has turned that off.
        with torch.inference_mode(False), torch.set_grad_enabled(wants_gradients):
            given, layout = solving_inputs(header.arguments, inputs, header.layout, self._on(shape))
            guesses = first_guess(guess, given, layout)
            devices = [v.device for v in (*given.values, guesses) if isinstance(v, Tensor)]
            device = next((one for one in devices if one.type != "cpu"), torch.device("cpu"))
            network = self.network if self.device == device else deepcopy(self.network).to(device)
            size = max(1, _BATCH_UNKNOWNS // (layout.channels * prod(layout.grid)))
            for first in range(0, given.count, size):
                rows = slice(first, min(first + size, given.count))
                system = System(self.equation, given.rows(rows, device), layout)
                start = layout.to_fields(widened(guesses[rows].to(device))).clone()
                system.require_separate(start)
                try:
                    batch = Batch(system, header.pattern, network, tolerance, max_depth)
                    outcomes.append(batch.solve(start))
                except (ConvergenceError, InputError) as error:
                    if given.count > size:
                        error.args = (f"among the samples {first} to {rows.stop - 1}: {error}",)
                    raise
                progress(rows.stop / given.count, "")
            solution = layout.from_fields(torch.cat([outcome.fields for outcome in outcomes]))
            return Solved(
                solution
                if given.is_stack or getattr(guess, "ndim", 0) > len(layout.shape)
                else solution[0],
                max(outcome.depth for outcome in outcomes),
                max(outcome.residual for outcome in outcomes),
                any(outcome.fell_back for outcome in outcomes),
            )

    @property
    def device(self) -> torch.device:
        """Where the weights are kept."""
        return next(self.network.parameters()).device

    def untrained(self) -> Solver:
        """The same solver before its training, which is classical multigrid, for comparison."""
        return Solver(self.equation, self.header, self.header.untrained())

    def __repr__(self) -> str:
        layout, names = self.header.layout, [argument.name for argument in self.header.arguments]
        return (
            f"Solver({getattr(self.equation, '__name__', 'residual')}({', '.join(['u', *names])}), "
            f"trained for {'complex' if layout.is_complex else 'real'} u of shape {layout.shape}, "
            f"{sum(p.numel() for p in self.network.parameters()):,} parameters)"
        )

    def _on(self, shape: int | Sequence[int] | None) -> Layout | None:
        if shape is None:
            return None
        trained, sizes = self.header.layout, as_shape(shape)
        layout = trained.model_copy(update={"shape": sizes})
        if len(sizes) != len(trained.shape) or layout.channels != trained.channels:
            raise InputError(
                f"{keyword('shape')} is {sizes}, but may differ from that of the training, "
                f"{trained.shape}, only in the grid's sizes"
            )
        return layout
