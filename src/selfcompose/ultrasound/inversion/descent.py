"""One step of an incremental Gauss-Newton method over the frequencies.

Each frequency keeps a quadratic model of its misfit, made when it was last solved. A step solves
one frequency, renews its model, and minimises the sum of all the models and the total variation. So
every solve moves the image, and yet the noise is averaged over all frequencies. The scheme is that
of Mairal, "Incremental majorization-minimization optimization with application to large-scale
machine learning" (2015). For Gauss-Newton in waveform inversion, see Pratt, Shin and Hicks (1998).
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from pydantic import BaseModel
from torch import Tensor

from selfcompose.ultrasound.inversion import total_variation
from selfcompose.ultrasound.inversion.misfit import Evaluation, Misfit
from selfcompose.ultrasound.inversion.relations import LIMITS, Relations
from selfcompose.ultrasound.inversion.scanner import Scanner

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
_SMOOTHNESS = 0.05
"""Total variation is blind to how steep an edge is, and lets edges grow sharper than the data tell.

So detail of half the shortest wavelength is held back by this share of the data's usual curvature,
and coarser detail by less, as the fourth power of its spatial frequency. Set by trial.
"""
_TYPICAL_STEP = 0.01
"""Of the contrast between neighbouring points, and about 7 m/s. Set by trial."""
_LOSS_WEIGHT = 250.0
"""Of the loss's total variation. It is larger, as the loss is smaller. Set by trial."""
_TYPICAL_LOSS_STEP = 3e-4
"""About 0.05 dB/(cm MHz). Set by trial."""
_EDGE = 15.0
"""In 1/m: the slope of the contrast that halves that weight. Set by trial."""
_LEAST_EDGE_WEIGHT = 0.05
"""The share of that weight that is left on the sharpest edges. Set by trial."""
_FORWARD = 0.07
"""The loss is fitted only to waves that are scattered forwards, with K² / 4k² under about this.

That is within 30°. Echoes from farther round are too easily changed by all that is not modelled.
"""
_LOSS_DAMPING = 0.05
"""The share of the curvature that still damps the loss's steps beyond that. Set by trial."""
_RELATION_STEP = 2.0
"""Lengthens the steps of the relations, as the curvature is only an upper bound. Set by trial."""
_RELATION_PRIOR = 0.5
"""The deviation that is allowed to one step of a relation, when the data say little about it."""


class FrequencyFit(BaseModel):
    """What the last solve of one frequency found."""

    weight: float
    """One over the variance of the residual, so that the regularisation follows the noise."""
    misfit: float
    """The residual's norm over the data's."""
    unexplained: float
    """The part of that which cannot be noise."""
    safety_factor: float
    share_curvature: float = 0.0
    """Of the weighted misfit, along the scanner's `own_share`."""


@dataclass
class Descent:
    """Takes steps, and keeps their results in `tensors`, `fits` and `relations`."""

    misfits: Sequence[Misfit]
    """One for each frequency."""
    scanner: Scanner
    limits: tuple[float, float]
    """The least and the greatest contrast."""
    variation: float
    """Scales the weight of the total variation."""
    tensors: dict[str, Tensor]
    """`window` and `image`, whose product is the contrast; `dual`, the dual variable of the total
    variation; and `linear0`, `linear1` and so on, the linear term of each frequency's model. The
    imaginary part has `loss`, `loss_dual`, `loss_linear0` and so on, once it is being fitted.

    The window is smooth because a sharp edge would upset the estimate of the curvature.
    """
    fits: dict[int, FrequencyFit]
    relations: Relations

    @property
    def contrast(self) -> Tensor:
        return self.tensors["window"] * self.tensors["image"]

    @property
    def loss(self) -> Tensor:
        return self.tensors["window"] * self._loss

    def seen(self, number: int) -> Tensor:
        """The complex contrast at the frequency with this number."""
        window, real = self.tensors["window"], self._real_part(number, *self._spectra())
        return window * torch.complex(torch.fft.irfft2(real, window.shape), self._loss)

    def move(self, with_loss: bool) -> None:
        """Move the image to the minimum of the models."""
        image, self.tensors["dual"] = self.minimiser()
        self.tensors["image"] = image.clamp(*self.limits)
        if with_loss:
            loss, self.tensors["loss_dual"] = self._loss_minimiser()
            self.tensors["loss"] = loss.clamp(min=0)

    def shift(self, image: Tensor, loss: Tensor) -> None:
        """Jump to another image and loss, and take the models along, or they would undo it."""
        before = self._spectra()
        self.tensors["image"], self.tensors["loss"] = image.clamp(*self.limits), loss.clamp(min=0)
        real, imaginary = (new - old for new, old in zip(self._spectra(), before, strict=True))
        for n in self.fits:
            self.tensors[f"linear{n}"] += self._curvature(n) * self._real_part(n, real, imaginary)
            if f"loss_linear{n}" in self.tensors:
                self.tensors[f"loss_linear{n}"] += self._loss_curvature(n) * imaginary

    def renew_model(self, number: int) -> Evaluation:
        """Solve one frequency at the contrast m₀ that it sees, and store its model ½ m·Cm - b·m.

        C is the bound on the curvature. The linear term b = C m₀ - g makes the model's gradient at
        m₀ equal the misfit's gradient g. Both C and b are kept in Fourier space.
        """
        window, last = self.tensors["window"], self.fits.get(number)
        found = self.misfits[number](self.seen(number), self.scanner)
        safety_factor = last.safety_factor if last else _SAFETY_FACTOR
        if last and found.misfit > _RISE * last.misfit:
            safety_factor *= _BACKING_OFF
        weight = 1 / (found.noise * max(1, (_LEAST_MISFIT / max(found.misfit, 1e-9)) ** 2))
        self.fits[number] = FrequencyFit(
            weight=weight,
            misfit=found.misfit,
            unexplained=found.unexplained,
            safety_factor=safety_factor,
            share_curvature=weight * found.share_curvature,
        )
        real, imaginary = (
            weight * torch.fft.rfft2(window * part)
            for part in (found.gradient.real, found.gradient.imag)
        )
        curvature, (image, loss) = self._curvature(number), self._spectra()
        self.tensors[f"linear{number}"] = curvature * self._real_part(number, image, loss) - real
        imaginary *= self._forward(number)
        self.tensors[f"loss_linear{number}"] = self._loss_curvature(number) * loss - imaginary
        return found

    def minimiser(self) -> tuple[Tensor, Tensor]:
        """The image that minimises the models and the total variation, without limits; its dual."""
        image, (_, loss) = self.tensors["image"], self._spectra()
        curvature, linear = torch.zeros(loss.shape), torch.zeros_like(loss)
        for number in sorted(self.fits):
            factor, own = self._factor(number), self._curvature(number)
            dispersion = self.relations.dispersion * self.misfits[number].dispersion_term
            curvature += own * factor**2
            linear += factor * (self.tensors[f"linear{number}"] - dispersion * own * loss)
        fineness = self.misfits[max(self.fits)].density_term
        level = curvature[fineness < 1].median()
        curvature += _SMOOTHNESS * self.variation * level * fineness**2
        dual = self.tensors.get("dual", image.new_zeros(2, *image.shape))
        weight = _VARIATION_WEIGHT * self.variation
        return total_variation.minimise(curvature, linear, weight, image, dual, _TYPICAL_STEP)

    def fit_relations(self) -> None:
        """Take a Gauss-Newton step in each relation, along what the image cannot do in its place.

        That part of the gradient is the efficient score. The total variation does not bias it.
        """
        numbers, (image, loss) = sorted(self.fits), self._spectra()
        curvatures = torch.stack([self._curvature(n) for n in numbers])
        factors = torch.stack([self._factor(n) for n in numbers])
        slopes = torch.stack([self.tensors[f"linear{n}"] for n in numbers])
        slopes -= curvatures * torch.stack([self._real_part(n, image, loss) for n in numbers])
        dispersions = torch.tensor([self.misfits[n].dispersion_term for n in numbers])
        for name, terms, spectrum in (
            ("density", torch.stack([self.misfits[n].density_term for n in numbers]), image),
            ("dispersion", dispersions[:, None, None], loss),
        ):
            common = (curvatures * factors * terms).sum(0) / (curvatures * factors**2).sum(0)
            terms = terms - common * factors
            score = (spectrum.conj() * (terms * slopes).sum(0)).real.sum().item()
            information = (spectrum.abs() ** 2 * (curvatures * terms**2).sum(0)).sum().item()
            # A sum over half of the spectrum is that over the points, times half of their number.
            prior = _RELATION_PRIOR**-2 * self.tensors["image"].numel() / 2
            value = getattr(self.relations, name) + _RELATION_STEP * score / (information + prior)
            setattr(self.relations, name, float(np.clip(value, *LIMITS[name])))

    def _loss_minimiser(self) -> tuple[Tensor, Tensor]:
        """Its variation costs less where the speed has an edge, since tissues differ in both.

        That is the weighted total variation of Ehrhardt and Betcke (2016).
        """
        loss = self._loss
        numbers = [n for n in sorted(self.fits) if f"loss_linear{n}" in self.tensors]
        slope = torch.hypot(*total_variation.differences(self.contrast)) / self.misfits[0].spacing
        return total_variation.minimise(
            torch.stack([self._loss_curvature(n) for n in numbers]).sum(dim=0),
            torch.stack([self.tensors[f"loss_linear{n}"] for n in numbers]).sum(dim=0),
            _LOSS_WEIGHT * (self.variation or 1),
            loss,
            self.tensors.get("loss_dual", loss.new_zeros(2, *loss.shape)),
            _TYPICAL_LOSS_STEP,
            (1 / (1 + (slope / _EDGE) ** 2)).clamp(min=_LEAST_EDGE_WEIGHT),
        )

    @property
    def _loss(self) -> Tensor:
        return self.tensors.get("loss", torch.zeros_like(self.tensors["image"]))

    def _spectra(self) -> tuple[Tensor, Tensor]:
        return torch.fft.rfft2(self.tensors["image"]), torch.fft.rfft2(self._loss)

    def _factor(self, number: int) -> Tensor:
        return 1 + self.relations.density * self.misfits[number].density_term

    def _real_part(self, number: int, image: Tensor, loss: Tensor) -> Tensor:
        """The real contrast at one frequency. It and the two maps are in Fourier space."""
        dispersion = self.relations.dispersion * self.misfits[number].dispersion_term
        return self._factor(number) * image + dispersion * loss

    def _curvature(self, number: int) -> Tensor:
        fit = self.fits[number]
        return fit.weight * fit.safety_factor * self.misfits[number].curvature

    def _forward(self, number: int) -> Tensor:
        return (-self.misfits[number].density_term / _FORWARD).exp()

    def _loss_curvature(self, number: int) -> Tensor:
        return (self._forward(number) + _LOSS_DAMPING) * self._curvature(number)
