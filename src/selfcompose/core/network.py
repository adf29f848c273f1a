"""An iteration with weights, from a coefficient and a source to a solution, in physical units."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from selfcompose.core import loop
from selfcompose.core.units import Units


class Network[Context, State](nn.Module, ABC):
    """What `fit` can train: a `torch.nn.Module` that is also a `loop.Iteration`.

    Fields are shaped (sample, channel, *grid). There may be several sources for each coefficient;
    those of one coefficient then lie next to each other along the first axis.

    Attributes:
        depth: The number of compositions, unless a call asks for another.
        units: The normalisation of inputs and outputs. It is the identity until `fit` sets it.
        recompute: Whether the backward pass repeats each composition in place of storing its
            intermediate values, so that memory hardly grows with depth.
        fixed_depth: Whether each composition has weights of its own, so that only the last one
            gives a solution.
    """

    fixed_depth = False

    def __init__(self, depth: int) -> None:
        super().__init__()
        self.depth, self.units, self.recompute = depth, Units(), False

    @abstractmethod
    def context(self, coefficient: Tensor, /) -> Context:
        """Do the part of the work that depends on the coefficient alone."""

    @abstractmethod
    def start(self, context: Context, source: Tensor | None, /) -> State:
        """The state before the first composition."""

    @abstractmethod
    def step(self, context: Context, state: State, /) -> State:
        """The state after one more composition."""

    @abstractmethod
    def read(self, context: Context, state: State, /) -> Tensor:
        """The solution that a state holds, in physical units."""

    def calibrate_inputs(self, values: Tensor, example: Tensor) -> None:
        """Choose how to scale the coefficient. `fit` calls this once, after it has set `units`.

        Args:
            values: Drawn from all training samples, by (channel, value), with each channel's least.
            example: Some whole samples, by (sample, channel, *grid).
        """

    def calibrate(self, coefficient: Tensor, source: Tensor | None, target: Tensor) -> None:
        """Adapt to a few training pairs. `fit` calls this once, after it has set `units`."""

    def extra_repr(self) -> str:
        return f"depth={self.depth}, {sum(p.numel() for p in self.parameters()):,} parameters"

    def forward(
        self, coefficient: Tensor, source: Tensor | None = None, *, depth: int | None = None
    ) -> Tensor:
        """The solution after `depth` compositions, shaped (sample, channel, *grid)."""
        return self.prepare(coefficient)(source, depth=depth)

    def iterates(
        self, coefficient: Tensor, source: Tensor | None = None, *, depth: int | None = None
    ) -> Iterator[Tensor]:
        """Yield the solution after 1, 2, ... `depth` compositions."""
        return self.prepare(coefficient).iterates(source, depth=depth)

    def prepare(self, coefficient: Tensor) -> Prepared[Context, State]:
        """Do the coefficient's share of the work once. Call the result with any sources."""
        iteration = _Recomputing(self) if self.recompute else self
        return Prepared(iteration, self.context(coefficient), self.depth)

    @property
    def dtype(self) -> torch.dtype:
        """The precision of the weights."""
        return next((p.dtype for p in self.parameters() if p.is_floating_point()), torch.float32)


@dataclass(frozen=True, repr=False)
class Prepared[Context, State]:
    """A network bound to a batch of coefficients. Call it with sources."""

    iteration: loop.Iteration[Context, Tensor | None, State, Tensor]
    context: Context
    depth: int

    def __call__(self, source: Tensor | None = None, *, depth: int | None = None) -> Tensor:
        return next(self.at_depths(source, [self.depth if depth is None else depth]))

    def iterates(
        self, source: Tensor | None = None, *, depth: int | None = None
    ) -> Iterator[Tensor]:
        """Yield the solution after 1, 2, ... `depth` compositions."""
        return self.at_depths(source, range(1, 1 + (self.depth if depth is None else depth)))

    def at_depths(self, source: Tensor | None, depths: Sequence[int]) -> Iterator[Tensor]:
        """Yield the solution at each of `depths`, which must rise."""
        states = loop.states_at(self.iteration, self.context, source, depths)
        return (self.iteration.read(self.context, state) for state in states)

    def warmed_up(self, compositions: int) -> Prepared[Context, Any]:
        """The same, but with no gradients through so many of the first compositions."""
        return Prepared(_WarmedUp(self.iteration, compositions), self.context, self.depth)


@dataclass(frozen=True)
class _WarmedUp[Context, State]:
    """Truncated backpropagation (Williams and Peng, 1990). The state also counts its steps."""

    inner: loop.Iteration[Context, Tensor | None, State, Tensor]
    compositions: int

    def start(self, context: Context, source: Tensor | None) -> tuple[State, int]:
        return self.inner.start(context, source), 0

    def step(self, context: Context, counted: tuple[State, int]) -> tuple[State, int]:
        state, done = counted
        with torch.set_grad_enabled(torch.is_grad_enabled() and done >= self.compositions):
            state = self.inner.step(context, state)
        if done + 1 == self.compositions:
            # Autocast would go on using the weights that it has just cast with no gradients.
            torch.clear_autocast_cache()
        return state, done + 1

    def read(self, context: Context, counted: tuple[State, int]) -> Tensor:
        return self.inner.read(context, counted[0])


@dataclass(frozen=True)
class _Recomputing[Context, State]:
    """A network under gradient checkpointing (Chen et al., 2016)."""

    network: Network[Context, State]

    def start(self, context: Context, source: Tensor | None) -> State:
        return self.network.start(context, source)

    def step(self, context: Context, state: State) -> State:
        return checkpoint(self.network.step, context, state, use_reentrant=False)

    def read(self, context: Context, state: State) -> Tensor:
        return checkpoint(self.network.read, context, state, use_reentrant=False)
