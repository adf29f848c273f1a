"""Whether a finished image can be trusted, and if not, why."""

from math import pi

import numpy as np

from selfcompose.core.errors import keyword
from selfcompose.ultrasound.inversion.relations import reference_frequency
from selfcompose.ultrasound.inversion.screening import FAILED
from selfcompose.ultrasound.inversion.stages import Stages
from selfcompose.ultrasound.inversion.state import State

_MOST_UNEXPLAINED = 0.1
"""The share of the data that may remain and not be noise.

An image that had skipped cycles along only a few rays left little more than this.
"""
_MOST_MISFIT = 0.85
"""The share of the data that may remain in all. A choice: noise at -4 dB leaves as much."""
_MOST_UNCERTAINTY = 0.06
"""Of an image from traces; see `uncertainty`. Set by trial: at 0.046, the error of a phantom with
sharp edges was 1.6 times that from ideal data, and the aim is to stay under 2."""
_LEAST_KEPT = 0.75
"""The share of the directions through the centre that failed channels must leave. A choice."""
_MOST_CLIPPED = 1.5
"""In m/s: how far past a bound the next step may reach, once it is blurred.

On a simulated disc, a bound at its true speed gave up to 0.4 in noise at 10 dB. A bound that cut
5 m/s off its speed gave over 3.
"""


def diagnose(stages: Stages, state: State) -> str | None:
    """What is wrong with the image, or None. Causes that can be named come before a poor fit."""
    for check in (_wrong_water, _clipped_speeds, _cut_off_tissue, _too_noisy, _poor_fit, _gaps):
        if fault := check(stages, state):
            return fault
    return None


def uncertainty(stages: Stages, state: State) -> float:
    """The misfit, as it is averaged down by the number of data for each unknown of the image.

    Waves of length λ resolve 4π / λ² unknowns in a unit of area, taken in the middle of the band.
    """
    scanner = stages.scanner(state)
    wavelength = scanner.background / reference_frequency(scanner.frequencies)
    area = float(state.tensors["window"].sum()) * stages.domain.spacing**2
    information = sum(max(fit.misfit, 1e-6) ** -2 for fit in state.fits.values())
    return float((4 * pi * area / wavelength**2 / information / len(stages.recording.pairs)) ** 0.5)


def _too_noisy(stages: Stages, state: State) -> str | None:
    found = uncertainty(stages, state)
    if found <= _MOST_UNCERTAINTY or not stages.recording.screened.from_traces:
        return None
    return (
        f"the traces are too noisy, too few or too unlike the model for a sharp image: with "
        f"{len(stages.recording.pairs):,} pairs and a misfit of {state.misfit:.0%}, the "
        f"uncertainty is {found:.1%}, and the limit is {_MOST_UNCERTAINTY:.1%}. Average more "
        f"shots, use more values of {keyword('frequency')}, or mend the channels that were left out"
    )


def _gaps(stages: Stages, state: State) -> str | None:
    """A partial view is accepted if the user chose it, but not if failed channels made it."""
    screened, scanner = stages.recording.screened, stages.recording.scanner
    lost = screened.left_out.get(FAILED, False) | screened.left_out.get("clipped", False)
    kept, meant = (
        scanner.layout.coverage(scanner.sources, screened.used | more) for more in (False, lost)
    )
    if kept >= _LEAST_KEPT * meant:
        return None
    return (
        f"so many channels have failed that paths cross the centre in only {kept:.0%} of all "
        f"directions. To accept such a partial view, name those elements in {keyword('dead')}"
    )


def _wrong_water(stages: Stages, state: State) -> str | None:
    return stages.recording.wrong_water(stages.scanner(state))


def _clipped_speeds(stages: Stages, state: State) -> str | None:
    """See how far past the bounds the next step would go, if it could."""
    descent, background = stages.descent(state), stages.scanner(state).background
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
                f"the data ask for speeds beyond it, so {remedy} {keyword(name)}. If those "
                "speeds lie in thin streaks, cycles were skipped"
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
