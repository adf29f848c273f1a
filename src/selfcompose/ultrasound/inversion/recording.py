"""From a scan, and perhaps one of water, to calibrated data that can be inverted."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from selfcompose.core.errors import InputError, keyword
from selfcompose.io.arrays import Values
from selfcompose.ultrasound.inversion.calibrating import Fit, WaterFit
from selfcompose.ultrasound.inversion.scan import Scan
from selfcompose.ultrasound.inversion.scanner import Gains, Pairs, Paths, Scanner, ratio
from selfcompose.ultrasound.inversion.screening import Screened, screen
from selfcompose.ultrasound.inversion.water_paths import COHERENT, WATER_SHARE, blank_share
from selfcompose.ultrasound.waves.acoustics import WATER

_LEAST_FLAW = {"before": 0.15, "with echoes": 0.03}
"""The share of the data that flaws must make up in order to be fitted.

Before any solve, the tissue's echoes can pass for flaws, so more is needed. Set by trial.
"""
_LEAST_SPEED_CHANGE = {"before": 5.0, "with echoes": 1.0}
"""In m/s, likewise: how far a flawless scanner's water must be from the guess to be fitted."""
_MOST_WATER_SHARE = 0.35
"""Of the paths. In a ring, longer ones come within 76 % of its radius, and may meet tissue."""
_WORSE = 1.1
"""A misfit that grows by this factor has done so by more than chance. A choice."""
_UNLIKE = (0.35, 4.0)
"""A channel is unlike the others if its residual exceeds this share of its data, and this many
times the median share. A choice."""
_CLEARLY_WATER = 0.85
"""The coherence after calibration that makes up for one below `COHERENT` before it. A choice."""
_MOST_WATER_MISFIT = 2.0
"""In a scan of water, the relative residual on all paths over that on the outermost. A choice."""
_MOST_BLANK = 0.01
"""The share of the water paths that may hold only noise. A choice."""
_WATER_TOLERANCE = 1.0
"""In m/s. The image is off by about as much as the water's speed, so a smaller error is accepted.

This is a choice: it is below the error of an image from ideal data.
"""
_BEYOND_ECHOES = 10.0
"""In m/s. Echoes cannot bias the water's speed so far, so this is refused before any solve."""
_STANDARD_ERRORS = 4
"""By which a fitted speed must differ. Noise alone reaches it in under one scan in ten thousand."""
_MOST_SCALING = 0.04
"""The share by which the ring may be scaled to suit a speed that the user gave. A choice."""


@dataclass(frozen=True, eq=False)
class Recording:
    """The data to fit, and what is known of the scanner before any solve."""

    screened: Screened
    scanner: Scanner
    gains: Gains
    """By frequency."""
    water_pairs: Pairs
    """The outermost of the pairs in use, which are taken to miss the tissue."""
    claimed_speed: float | None
    """The water's speed that the file states, if the data are to be held to it."""

    @property
    def data(self) -> Values:
        return self.screened.data

    @property
    def frequencies(self) -> Values:
        return self.scanner.frequencies

    @cached_property
    def pairs(self) -> Pairs:
        """Those in use."""
        return Pairs(self.screened.used)

    def pairs_around(self, support: Values) -> Pairs:
        """The water pairs, and for a flawed scanner others that pass by these points of tissue."""
        layout, sources = self.scanner.layout, self.scanner.sources
        if self.scanner.calibration.found_from == "nothing":
            return self.water_pairs
        outer = layout.outermost(sources, self.pairs.mask, _MOST_WATER_SHARE)
        return Pairs(self.water_pairs.mask | (outer & layout.passing_by(sources, support)))

    def recalibrated(self, scanner: Scanner, pairs: Pairs, echoes: Values) -> Scanner:
        """Calibrate again on pairs that miss the tissue, now that its `echoes` there are known."""
        water = WaterFit(pairs, self.data[:, pairs.mask], self.gains.receivers, echoes)
        if (
            water.evaluate(scanner).misfit
            > _WORSE * replace(water, echoes=None).evaluate(scanner).misfit
        ):
            # These echoes are worse than none, so the image is still wrong.
            return scanner
        return _calibrated(water, scanner, self.screened.guess, "with echoes").scanner

    def wrong_water(self, scanner: Scanner, least: float = _WATER_TOLERANCE) -> str | None:
        """A message, if the file's speed of the water and its size of the ring disagree."""
        stated, fitted = self.claimed_speed, scanner.calibration.speed
        error = scanner.calibration.speed_error
        if not stated or abs(fitted - stated) <= max(least, _STANDARD_ERRORS * error):
            return None
        return (
            "the water's speed does not agree with the ring's radius. Either the water has "
            f"{fitted:.1f} ± {error:.1f} m/s and not {stated:g}: then give "
            f"{keyword('background', round(fitted, 1))}. Or the ring has another size: then "
            f"multiply 'elements' by {stated / fitted:.4f}, or insist on "
            f"{keyword('background', stated)}. The data cannot tell which"
        )


def prepare_recording(
    scan: Scan,
    mute: float,
    dead: Sequence[int] = (),
    water: Scan | None = None,
    background: float | None = None,
) -> Recording:
    """Screen a scan, and calibrate its scanner.

    Args:
        scan: The scan of the tissue.
        mute: Pairs nearer than this, in metres, are left out.
        dead: Elements to leave out.
        water: A scan of water alone, by the same scanner and at the same frequencies.
        background: The water's speed in m/s, if the user vouches for it.
    """
    screened = screen(scan, mute, dead)
    scanner, count = screened.scanner, len(scan.frequencies)
    expected = Gains(*(np.ones((count, size), complex) for size in screened.used.shape))
    if water:
        screened, known = _from_water(screened, screen(water, mute, dead))
        expected = known.gains
        # The water may have warmed since. Its speed is fitted again, from the better first guess.
        tried = [known.scanner, known.scanner.changed(speed=scanner.calibration.speed)]
        scanner = max(tried, key=lambda s: replace(screened, scanner=s).water_paths().coherence)
    screened, pairs, fit = _fit_outermost(screened, scanner, expected.receivers, WATER_SHARE)

    # In a real scanner's file, 1500 m/s is only the customary figure and not a measurement.
    is_real = scan.from_traces or fit.scanner.calibration.found_from != "nothing"
    is_customary = is_real and scan.stated_speed == WATER
    claimed = None if background or is_customary else scan.stated_speed
    recording = Recording(
        screened,
        replace(fit.scanner, known_speed=background or claimed),
        Gains(_completed(fit.gains.senders, expected.senders), fit.gains.receivers),
        pairs,
        claimed,
    )
    if fault := recording.wrong_water(fit.scanner, _BEYOND_ECHOES):
        raise InputError(f"{scan.origin}: {fault}")
    if abs(recording.scanner.scale - 1) > _MOST_SCALING:
        raise InputError(
            f"{scan.origin}: the water's speed does not agree with the ring's radius: in a ring of "
            f"the stated size it is {fit.scanner.calibration.speed:.0f} m/s, which is too far from "
            f"{keyword('background', background)}"
        )
    return recording


def _calibrated(water: WaterFit, scanner: Scanner, guess: float, stage: str) -> Fit:
    """Leave a flawless scanner exactly as it is, unless the data clearly ask for a change."""
    if scanner.calibration.found_from != "nothing":
        return water.fit(scanner)
    fit = water.fit_flaws_if_any(scanner, _LEAST_FLAW[stage])
    found = fit.scanner.calibration
    least = max(_LEAST_SPEED_CHANGE[stage], (_STANDARD_ERRORS - 1) * found.speed_error)
    if found.found_from == "nothing" and abs(found.speed - guess) < least:
        return water.evaluate(scanner.changed(speed=guess, speed_error=found.speed_error))
    return fit


def _fit_outermost(
    screened: Screened, scanner: Scanner, receivers: Values, share: float
) -> tuple[Screened, Pairs, Fit]:
    """Calibrate on a share of the paths, leaving out channels that no calibration explains."""
    before = screened.water_paths().coherence
    for is_last in (False, True):
        pairs = Pairs(scanner.layout.outermost(scanner.sources, screened.used, share))
        water = WaterFit(pairs, screened.data[:, pairs.mask], receivers)
        fit = _calibrated(water, scanner, screened.guess, "before")
        if before <= COHERENT and not 1 - fit.misfit > _CLEARLY_WATER**2:
            raise InputError(
                f"{screened.origin}: the outermost paths are unlike waves in water (coherence "
                f"{before:.2f}); check that 'elements' is in metres and in the data's order, that "
                "'sources' counts from 0, that 'frequencies' is in Hz, that 'background' is the "
                "water's speed, and that the tissue stays clear of the elements"
            )
        senders, listeners = _unlike_the_others(water, fit)
        if is_last or not (senders.any() or listeners.any()):
            break
        screened = screened.without(senders, listeners, "unlike waves in water")
        screened.require_coverage()
    if blank_share(water.data, fit.model, Paths(scanner, pairs).groups) > _MOST_BLANK:
        raise InputError(
            f"{screened.origin}: some pairs hold only noise, or values near zero, where water "
            "carries a strong wave. Mark unmeasured pairs false in a dataset 'measured' (source, "
            "element)"
        )
    return screened, pairs, fit


def _unlike_the_others(water: WaterFit, fit: Fit) -> tuple[Values, Values]:
    """Booleans for the sources and the elements that fit far worse than the rest."""
    squares = np.abs([water.data - fit.model, water.data]) ** 2 / fit.noise[:, None]
    found = []
    for others in (1, 0):
        residual, whole = (water.pairs.matrix(x).sum(axis=others) for x in squares.sum(axis=1))
        shares = ratio(residual, whole) ** 0.5
        found.append(shares > max(_UNLIKE[0], _UNLIKE[1] * np.median(shares[whole > 0])))
    return found[0], found[1]


def _from_water(screened: Screened, water: Screened) -> tuple[Screened, Fit]:
    """Calibrate on all the paths of a scan of water. Its gains are then put in the scan's order."""
    ours, theirs = screened.scanner, water.scanner
    stated = ours.layout.elements, theirs.layout.elements
    if stated[0].shape != stated[1].shape or not np.allclose(*stated, atol=1e-6):
        raise InputError(
            f"{water.origin} states other positions of the elements than {screened.origin}; a scan "
            "of water must come from the same scanner"
        )
    ones = np.ones((len(theirs.frequencies), len(stated[0])), complex)
    water, pairs, fit = _fit_outermost(water, theirs.changed(found_from="the scan"), ones, 1.0)
    outer = theirs.layout.outermost(theirs.sources, water.used, WATER_SHARE)
    near = WaterFit(Pairs(outer), water.data[:, outer], ones).fit(fit.scanner)
    if fit.misfit > _MOST_WATER_MISFIT**2 * near.misfit + _LEAST_FLAW["before"] ** 2:
        raise InputError(
            f"{water.origin} is not a scan of water alone: {fit.misfit**0.5:.0%} of its data are "
            f"unlike waves in water. Check the file that is given as {keyword('water')}"
        )
    # A channel that failed in water has no calibration.
    sending = dict(zip(theirs.sources.tolist(), fit.gains.senders.T, strict=True))
    senders = np.array([sending.get(source, ones[:, 0]) for source in ours.sources.tolist()]).T
    lost = np.isin(range(len(stated[0])), list(water.failed))
    screened = screened.without(
        lost[ours.sources] & ~senders.any(axis=0),
        lost & ~pairs.mask.any(axis=0),
        "failed in the scan of water",
    )
    screened.require_coverage()
    scanner = replace(fit.scanner.changed(found_from="water"), sources=ours.sources)
    return screened, fit._replace(scanner=scanner, gains=Gains(senders, fit.gains.receivers))


def _completed(senders: Values, expected: Values) -> Values:
    """Give a sender with no water path its expected gain, scaled as the others are."""
    known = (senders != 0) & (expected != 0)
    product = np.sum(known * senders * expected.conj(), axis=1, keepdims=True)
    powers = [np.sum(known * np.abs(x) ** 2, axis=1, keepdims=True) for x in (senders, expected)]
    factor = ratio(powers[0], powers[1]) ** 0.5 * np.exp(1j * np.angle(product))
    return np.where(senders.any(axis=0), senders, factor * expected)
