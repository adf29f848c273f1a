"""The scattering form: a model learns the wave that a medium's contrast scatters.

The inputs are a speed and a source's field in the background, such as water, and the target is the
total field. A model in this form is told that the problem is scattering, but not the equation.
"""

from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from selfcompose.core.network import Network
from selfcompose.operators.backbones.problem import Problem
from selfcompose.operators.layers.adaconv import gated
from selfcompose.operators.layers.contrast import Contrast, has_background

_LEAST_LIKENESS = 0.15
"""The least correlation of the source with the target, for it to be the field in the background.

Behind a breast of the paper's size it is about 0.5, and a source term has none with its solution.
"""


def has_scattering_shape(problem: Problem) -> bool:
    """Whether there is one real speed, and a complex source with the target's channels."""
    return problem.is_complex and problem.coefficients == 1 and problem.sources == problem.outputs


def looks_like_scattering(speed: Tensor, source: Tensor, target: Tensor) -> bool:
    """Judge by some training samples of a problem that has the shape for it."""
    likeness = torch.cosine_similarity(source.flatten(1), target.flatten(1), eps=1e-300)
    return has_background(speed) and likeness.median().item() > _LEAST_LIKENESS


class Scattering(Network[tuple[Tensor, torch.dtype], tuple[Any, Any, Tensor]]):
    """Gives the scattering form to a network that was not made for it.

    The state is that network's context and state, and the field in the background.
    """

    def __init__(self, inner: Network[Any, Any], separate_source: bool) -> None:
        super().__init__(inner.depth)
        self.inner, self.separate_source, self.contrast = inner, separate_source, Contrast()
        self.fixed_depth = inner.fixed_depth

    @staticmethod
    def inner_problem(problem: Problem, separate_source: bool) -> Problem:
        """The inner network sees the contrast, the incident field, and their product."""
        if separate_source:
            return replace(problem, sources=2 * problem.sources)
        return replace(problem, coefficients=1 + 2 * problem.sources, sources=0, is_complex=False)

    def calibrate_inputs(self, values: Tensor, example: Tensor) -> None:
        self.contrast.fit(values, example)

    def context(self, coefficient: Tensor) -> tuple[Tensor, torch.dtype]:
        dtype = torch.promote_types(coefficient.dtype, self.dtype)
        return self.contrast(coefficient).to(self.dtype), dtype

    def start(
        self, context: tuple[Tensor, torch.dtype], source: Tensor | None
    ) -> tuple[Any, Any, Tensor]:
        assert source is not None
        contrast, incident = context[0], self.units.source.normalise(source, self.dtype)
        fields = torch.cat([gated(contrast, incident), incident], dim=1)
        if self.separate_source:
            medium = self.inner.context(contrast)
            return medium, self.inner.start(medium, fields), source
        repeated = gated(contrast, torch.ones_like(incident[:, :1]))
        medium = self.inner.context(torch.cat([repeated, fields], dim=1))
        return medium, self.inner.start(medium, None), source

    def step(self, context: object, state: tuple[Any, Any, Tensor]) -> tuple[Any, Any, Tensor]:
        medium, hidden, source = state
        return medium, self.inner.step(medium, hidden), source

    def read(self, context: tuple[Tensor, torch.dtype], state: tuple[Any, Any, Tensor]) -> Tensor:
        medium, hidden, source = state
        return source + self.units.source.restore(self.inner.read(medium, hidden), context[1])
