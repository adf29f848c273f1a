"""Whether a finished image can be trusted, and if not, why."""

from dataclasses import replace

import numpy as np
import torch

from selfcompose.core.errors import keyword
from selfcompose.ultrasound.inversion.misfit import Misfit
from selfcompose.ultrasound.inversion.stages import Stages, to_speed
from selfcompose.ultrasound.inversion.state import State

_MOST_UNEXPLAINED = 0.1
"""The share of the data that may remain and not be noise.

An image that had skipped cycles along only a few rays left little more than this.
"""
_MOST_MISFIT = 0.85
"""The share of the data that may remain in all. A choice: noise at -4 dB leaves as much."""
_SUSPECT = 4
"""Standard errors by which the water's speed must be off before that is looked into.

This is a choice: noise alone reaches it in fewer than one scan in ten thousand.
"""
_HALO = 3
"""Times the suspected error of the water's speed: weaker contrasts may only make up for it.

This is a choice. Tissue whose echo could bias the fit is far stronger than that.
"""
_MOST_CLIPPED = 1.5
"""In m/s: how far past a bound the next step may reach, once it is blurred.

On a simulated disc, a bound at its true speed gave up to 0.4 in noise at 10 dB. A bound that cut
5 m/s off its speed gave over 3.
"""


def diagnose(stages: Stages, state: State) -> str | None:
    """What is wrong with the image, or None. Causes that can be named come before a poor fit."""
    for check in (_wrong_water, _clipped_speeds, _cut_off_tissue, _poor_fit):
        if fault := check(stages, state):
            return fault
    return None


def _wrong_water(stages: Stages, state: State) -> str | None:
    """Fit the shortest paths with both speeds of the water, now with the tissue's echoes."""
    recording, domain = stages.recording, stages.domain
    water = recording.water_speed
    if not water.differs(_SUSPECT):
        return None
    contrast = stages.descent(state).contrast
    blurred = to_speed(domain.blurred(contrast.numpy()), water.stated)
    is_tissue = np.abs(blurred - water.stated) > _HALO * abs(water.fitted - water.stated)
    tissue, axes = contrast * torch.from_numpy(is_tissue), domain.block_axes(state.block)

    def misfit(speed: float) -> float:
        short = replace(recording, background=speed, used=recording.water_paths)
        return sum(Misfit(short, n, axes, domain.spacing)(tissue).misfit ** 2 for n in state.fits)

    return water.explanation() if misfit(water.fitted) < misfit(water.stated) else None


def _clipped_speeds(stages: Stages, state: State) -> str | None:
    """See how far past the bounds the next step would go, if it could."""
    descent, background = stages.descent(state), stages.recording.background
    image, window = state.tensors["image"], state.tensors["window"]
    low, high = descent.limits
    if low < image.min() and image.max() < high:
        return None
    unbounded, _ = descent.minimiser()
    # Where the window tapers, the image is not the contrast, and may rightly be large.
    beyond = (unbounded - unbounded.clamp(low, high)) * (window > 0.99)
    # To first order, a contrast of x is a speed that is lower by x c₀ / 2.
    excess = stages.domain.blurred(beyond.numpy()) * background / 2
    for name, bound, amount, remedy in (
        ("min_speed", stages.bounds[0], excess.max(), "lower"),
        ("max_speed", stages.bounds[1], -excess.min(), "raise"),
    ):
        if amount > _MOST_CLIPPED:
            return (
                f"the image does not fit the data: it is held at the bound of {bound:g} m/s where "
                f"the data ask for speeds beyond it, so {remedy} {keyword(name)}"
            )
    return None


def _cut_off_tissue(stages: Stages, state: State) -> str | None:
    if not stages.domain.is_cut_off(stages.contrast(state)):
        return None
    return (
        "the image is too small: the tissue reaches beyond its edge. Cover all of the tissue, "
        f"with a larger {keyword('shape')} or {keyword('spacing')}"
    )


def _poor_fit(stages: Stages, state: State) -> str | None:
    unexplained = np.mean([fit.unexplained for fit in state.fits.values()])
    if unexplained < _MOST_UNEXPLAINED and state.misfit < _MOST_MISFIT:
        return None
    return (
        f"the image does not fit the data: {state.misfit:.0%} of them remain, and "
        f"{unexplained:.0%} cannot be noise. Check the geometry in 'elements', the water's speed "
        "and the bounds. If they are right, there are too few pairs for this noise, or cycles "
        f"were skipped, which calls for a better {keyword('start')}"
    )
