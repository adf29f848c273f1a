"""One step of an incremental Gauss-Newton method over the frequencies.

Each frequency keeps a quadratic model of its misfit, made when it was last solved. A step solves
one frequency, renews its model, and minimises the sum of all the models and the total variation. So
every solve moves the image, and yet the noise is averaged over all frequencies. The scheme is that
of Mairal, "Incremental majorization-minimization optimization with application to large-scale
machine learning" (2015). For Gauss-Newton in waveform inversion, see Pratt, Shin and Hicks (1998).
"""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from pydantic import BaseModel
from torch import Tensor

from selfcompose.ultrasound.inversion import total_variation
from selfcompose.ultrasound.inversion.misfit import Misfit

_SAFETY_FACTOR = 1.2
"""Multiplies the estimated curvature at first, and so shortens the steps. Set by trial."""
_RISE = 1.05
"""A misfit that grows by more than this factor shows that the steps are too long. Set by trial."""
_BACKING_OFF = 1.5
"""Multiplies a frequency's safety factor after such a rise. Set by trial."""
_LEAST_MISFIT = 0.02
"""A lower misfit earns no more weight, as the solver's own error then matters. Set by trial."""
_VARIATION_WEIGHT = 22.0
"""Of the total variation, against misfits that are divided by their variance. Set by trial."""


class FrequencyFit(BaseModel):
    """What the last solve of one frequency found."""

    weight: float
    """One over the variance of the residual, so that the regularisation follows the noise."""
    misfit: float
    """The residual's norm over the data's."""
    unexplained: float
    """The part of that which cannot be noise."""
    safety_factor: float


@dataclass
class Descent:
    """Takes steps, and keeps their results in `tensors` and `fits`."""

    misfits: Sequence[Misfit]
    """One for each frequency."""
    limits: tuple[float, float]
    """The least and the greatest contrast."""
    variation: float
    """Scales the weight of the total variation."""
    tensors: dict[str, Tensor]
    """`window` and `image`, whose product is the contrast; `dual`, the dual variable of the total
    variation; and `linear0`, `linear1` and so on, the linear term of each frequency's model.

    The window is smooth because a sharp edge would upset the estimate of the curvature.
    """
    fits: dict[int, FrequencyFit]

    @property
    def contrast(self) -> Tensor:
        return self.tensors["window"] * self.tensors["image"]

    def step(self, number: int) -> None:
        """Solve the frequency with this number, and move the image."""
        self.renew_model(number)
        image, self.tensors["dual"] = self.minimiser()
        self.tensors["image"] = image.clamp(*self.limits)

    def renew_model(self, number: int) -> None:
        """Solve one frequency at the present image m₀, and store its model ½ m·Cm - b·m.

        C is the bound on the curvature. The linear term b = C m₀ - g makes the model's gradient at
        m₀ equal the misfit's gradient g. Both C and b are kept in Fourier space.
        """
        found, last = self.misfits[number](self.contrast), self.fits.get(number)
        safety_factor = last.safety_factor if last else _SAFETY_FACTOR
        if last and found.misfit > _RISE * last.misfit:
            safety_factor *= _BACKING_OFF
        weight = 1 / (found.noise * max(1, (_LEAST_MISFIT / max(found.misfit, 1e-9)) ** 2))
        self.fits[number] = FrequencyFit(
            weight=weight,
            misfit=found.misfit,
            unexplained=found.unexplained,
            safety_factor=safety_factor,
        )
        image = torch.fft.rfft2(self.tensors["image"])
        gradient = weight * torch.fft.rfft2(self.tensors["window"] * found.gradient)
        self.tensors[f"linear{number}"] = self._curvature(number) * image - gradient

    def minimiser(self) -> tuple[Tensor, Tensor]:
        """The image that minimises the models and the total variation, without limits; its dual."""
        numbers, image = sorted(self.fits), self.tensors["image"]
        return total_variation.minimise(
            curvature=torch.stack([self._curvature(n) for n in numbers]).sum(dim=0),
            linear=torch.stack([self.tensors[f"linear{n}"] for n in numbers]).sum(dim=0),
            weight=_VARIATION_WEIGHT * self.variation,
            image=image,
            dual=self.tensors.get("dual", image.new_zeros(2, *image.shape)),
        )

    def _curvature(self, number: int) -> Tensor:
        fit = self.fits[number]
        return fit.weight * fit.safety_factor * self.misfits[number].curvature
