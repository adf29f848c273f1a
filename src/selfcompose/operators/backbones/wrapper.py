"""A network around another, which changes only what goes in and what comes out."""

from typing import Any

import torch
from torch import Tensor

from selfcompose.core.network import Network


class Wrapper[Own](Network[tuple[Any, Own], Any]):
    """Its context is that of the inner network, and what it keeps for itself."""

    def __init__(self, inner: Network[Any, Any], shares_units: bool = True) -> None:
        super().__init__(inner.depth)
        self.inner, self.fixed_depth = inner, inner.fixed_depth
        if shares_units:
            self.units = inner.units

    def calibrate_inputs(self, values: Tensor, example: Tensor) -> None:
        self.inner.calibrate_inputs(values, example)

    def start(self, context: tuple[Any, Own], source: Tensor | None) -> Any:
        return self.inner.start(context[0], source)

    def step(self, context: tuple[Any, Own], state: Any) -> Any:
        return self.inner.step(context[0], state)


def only_inside(solution: Tensor, is_inside: Tensor) -> Tensor:
    """NaN stands for no value, so a value that has failed becomes infinite."""
    return solution.where(~solution.isnan(), torch.inf).where(is_inside, torch.nan)
