"""Incremental Gauss-Newton over the frequencies.

Each frequency keeps a quadratic model of its misfit, from when it was last solved. A step solves
one frequency, renews its model, and minimises the sum of all models and the total variation. So
every solve moves the image, and yet the noise is averaged over all frequencies.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from math import inf

import torch
from pydantic import BaseModel
from torch import Tensor

from selfcompose.ultrasound.inversion import total_variation
from selfcompose.ultrasound.inversion.misfit import Misfit

_CAUTION = 1.2
"""Times the estimated curvature. It grows whenever a frequency's misfit does."""
_LEAST_MISFIT = 0.02
"""The solver's own error, below which the data are not trusted further."""
_VARIATION_WEIGHT = 22.0


class Visit(BaseModel):
    """What a frequency's last solve found."""

    weight: float
    misfit: float
    unexplained: float
    caution: float


@dataclass
class Descent:
    misfits: Sequence[Misfit]
    window: Tensor
    """The contrast is the image times this. A sharp edge would upset the estimate of curvature."""
    limits: tuple[float, float]
    variation: float
    tensors: dict[str, Tensor]
    """The image, the dual of its slopes, and each frequency's pull on it."""
    visits: dict[int, Visit]

    def step(self, number: int) -> None:
        image, last = self.tensors["image"], self.visits.get(number)
        found = self.misfits[number](self.window * image)
        caution = last.caution if last else _CAUTION
        if found.misfit > 1.05 * (last.misfit if last else inf):
            caution *= 1.5
        weight = 1 / (found.noise * max(1, (_LEAST_MISFIT / max(found.misfit, 1e-9)) ** 2))
        self.visits[number] = Visit(
            weight=weight, misfit=found.misfit, unexplained=found.unexplained, caution=caution
        )
        spectrum = torch.fft.rfft2(image)
        pull = self._curvature(number) * spectrum - weight * torch.fft.rfft2(
            self.window * found.gradient
        )
        self.tensors[f"pull{number}"] = pull
        curvature = torch.stack([self._curvature(n) for n in sorted(self.visits)]).sum(dim=0)
        pull = torch.stack([self.tensors[f"pull{n}"] for n in sorted(self.visits)]).sum(dim=0)
        image, self.tensors["dual"] = total_variation.minimise(
            curvature,
            pull,
            _VARIATION_WEIGHT * self.variation,
            image,
            self.tensors.get("dual", image.new_zeros(2, *image.shape)),
        )
        self.tensors["image"] = image.clamp(*self.limits)

    def _curvature(self, number: int) -> Tensor:
        visit = self.visits[number]
        return visit.weight * visit.caution * self.misfits[number].curvature
