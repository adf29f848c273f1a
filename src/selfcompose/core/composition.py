"""The one composition loop: `project(backbone(...backbone(lift(input))))`."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import count, islice
from math import inf, isnan
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from selfcompose.core.errors import ConvergenceError, InputError
from selfcompose.core.units import Units


class SelfComposing(nn.Module):
    """One backbone, applied `depth` times between a lift and a projection.

    Any module can be the backbone. If it has a method `prepare(coefficient)`, that runs once,
    and each composition is `backbone(state, context)`; otherwise it is `backbone(state)`.
    The lift gets the source when there is one, and the coefficient when there is not.

    Fields are shaped (sample, channel, *grid). There may be several sources to each
    coefficient, those of one coefficient in a row.
    """

    def __init__(
        self, lift: nn.Module, backbone: nn.Module, project: nn.Module, depth: int = 4
    ) -> None:
        super().__init__()
        self.lift, self.backbone, self.project = lift, backbone, project
        self.units = Units()
        self.depth = depth
        self.recompute = False
        """Recompute each composition in the backward pass, in place of storing its insides."""

    def forward(
        self, coefficient: Tensor, source: Tensor | None = None, *, depth: int | None = None
    ) -> Tensor:
        return self.prepare(coefficient)(source, depth=depth)

    def iterates(
        self, coefficient: Tensor, source: Tensor | None = None, *, depth: int | None = None
    ) -> Iterator[Tensor]:
        """The solution after 1, 2, ... `depth` compositions."""
        return self.prepare(coefficient).iterates(source, depth=depth)

    def prepare(self, coefficient: Tensor) -> Prepared:
        """Do the coefficient's share of the work, once for any number of sources."""
        normalised = self.units.coefficient.normalise(coefficient, self.dtype)
        prepare = getattr(self.backbone, "prepare", None)
        context = prepare(normalised) if prepare else None
        return Prepared(
            self, normalised, context, torch.promote_types(coefficient.dtype, self.dtype)
        )

    @property
    def dtype(self) -> torch.dtype:
        return next((p.dtype for p in self.parameters() if p.is_floating_point()), torch.float32)

    def calibrate(self, coefficient: Tensor, source: Tensor | None, target: Tensor) -> None:
        """Called with a few pairs before training, once `units` are set."""

    def start(self, medium: Prepared, source: Tensor | None) -> Any:
        """The state before the first composition."""
        if source is None:
            return self.lift(medium.coefficient)
        return self.lift(self.units.source.normalise(source, self.dtype))

    def compose(self, state: Any, context: Any, index: int) -> Any:
        """The composition numbered `index`, counting from zero."""
        if hasattr(self.backbone, "prepare"):
            return self.backbone(state, context)
        return self.backbone(state)

    def read(self, medium: Prepared, state: Any) -> Tensor:
        """The solution that a state holds, in physical units."""
        return self.units.solution.restore(self.project(state), medium.dtype)

    def error(self, medium: Prepared, state: Any) -> float:
        """An estimate of the worst relative error in a state."""
        raise InputError("only a model that knows its equation can work to a tolerance")


class InputFed(SelfComposing):
    """Adds the lifted input to the state before each later composition.

    An iterative solver never loses sight of its right-hand side. Without it, the state must
    carry the input itself, and one set of weights cannot serve every depth.
    """

    def start(self, medium: Prepared, source: Tensor | None) -> tuple[Tensor | None, Tensor]:
        return None, super().start(medium, source)

    def compose(
        self, state: tuple[Tensor | None, Tensor], context: None, index: int
    ) -> tuple[Tensor, Tensor]:
        hidden, lifted = state
        return self.backbone(lifted if hidden is None else hidden + lifted), lifted

    def read(self, medium: Prepared, state: tuple[Tensor, Tensor]) -> Tensor:
        return super().read(medium, state[0])


class Unshared(SelfComposing):
    """The twin without weight sharing: composition i has a block of its own."""

    backbone: nn.ModuleList

    def __init__(self, lift: nn.Module, blocks: list[nn.Module], project: nn.Module) -> None:
        super().__init__(lift, nn.ModuleList(blocks), project, depth=len(blocks))

    def compose(self, state: Any, context: Any, index: int) -> Any:
        if index >= len(self.backbone):
            raise InputError(f"this model has {len(self.backbone)} layers and cannot go deeper")
        return self.backbone[index](state)


@dataclass(frozen=True)
class Prepared:
    """A model bound to a batch of coefficients. Call it with sources."""

    network: SelfComposing
    coefficient: Tensor
    context: Any
    dtype: torch.dtype

    def __call__(self, source: Tensor | None = None, *, depth: int | None = None) -> Tensor:
        return self.read(next(self.states_at(source, [self._depth(depth)])))

    def iterates(
        self, source: Tensor | None = None, *, depth: int | None = None
    ) -> Iterator[Tensor]:
        return map(self.read, islice(self.states(source), self._depth(depth)))

    def converge(self, source: Any, tolerance: float, max_depth: int) -> tuple[Any, int]:
        """The first state whose estimated error is within `tolerance`, and its depth."""
        error = inf
        for depth, state in enumerate(islice(self.states(source), max_depth), start=1):
            error = self.network.error(self, state)
            if error <= tolerance:
                return state, depth
            if isnan(error):
                break
        raise ConvergenceError(
            f"the solve did not reach its tolerance of {tolerance:.3g} within {max_depth} "
            f"compositions; its estimated error is {error:.3g}"
        )

    def states_at(self, source: Any, depths: Sequence[int]) -> Iterator[Any]:
        """The state at each of some rising depths."""
        numbered = enumerate(islice(self.states(source), depths[-1]), start=1)
        return (state for depth, state in numbered if depth in depths)

    def states(self, source: Tensor | None = None) -> Iterator[Any]:
        """The state after each composition, without end."""
        state = self.network.start(self, source)
        for index in count():
            state = self._run(self.network.compose, state, self.context, index)
            yield state

    def read(self, state: Any) -> Tensor:
        solution: Tensor = self._run(self.network.read, self, state)
        return solution

    def _run(self, step: Callable[..., Any], *arguments: Any) -> Any:
        if self.network.recompute and torch.is_grad_enabled():
            return checkpoint(step, *arguments, use_reentrant=False)
        return step(*arguments)

    def _depth(self, depth: int | None) -> int:
        depth = self.network.depth if depth is None else depth
        if depth < 1:
            raise InputError(f"depth must be at least 1, not {depth}")
        return depth
