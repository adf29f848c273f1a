"""The report that goes with every image: how it fits, what was left out, and what was found."""

from math import cos, degrees, log, pi, radians
from typing import Any

import numpy as np

from selfcompose.io.arrays import Values
from selfcompose.ultrasound.inversion.diagnosis import uncertainty
from selfcompose.ultrasound.inversion.layout import DIRECTIONS
from selfcompose.ultrasound.inversion.relations import reference_frequency
from selfcompose.ultrasound.inversion.scanner import Scanner, ratio
from selfcompose.ultrasound.inversion.stages import Stages
from selfcompose.ultrasound.inversion.state import State

FORMAT = 1
"""Of the report's file."""
_ANGLES = range(0, 76, 5)
"""The degrees at which the directivity is listed."""
_DELAYS_TRIED = np.linspace(-1.5, 1.5, 1201)
"""In periods of the lowest frequency."""
_CLEARLY_REVERSED = 0.4
"""A channel is reversed if that leaves this share of what any delay alone leaves. A choice."""
_FEWEST_FREQUENCIES = 4
"""With fewer, phases that are merely random could pass for a reversal."""
_NOTABLE = 1.0
"""In m/s. A smaller change to the water's speed, or the like to the ring's size, gets no remark."""


def make_report(stages: Stages, state: State, fault: str | None) -> dict[str, Any]:
    """Plain lists and numbers, in SI units. docs/inversion.md explains each entry."""
    recording, scanner = stages.recording, stages.scanner(state)
    screened, fits = recording.screened, [state.fits[n] for n in sorted(state.fits)]
    by_element = stages.by_frequency(state, "by_element")
    assert by_element is not None
    # Each frequency counts alike, whatever its strength.
    residual, power = (by_element.real / by_element.real[:, 1:].sum(axis=2, keepdims=True)).sum(0)
    calibration = _calibration(stages, state)
    return {
        "format": FORMAT,
        "fault": fault,
        "image": {
            "spacing": stages.domain.spacing,
            "speed_holds_at": reference_frequency(scanner.frequencies),
            **state.relations.model_dump(),
        },
        "fit": {
            "frequencies": scanner.frequencies.tolist(),
            "misfit": _listed([fit.misfit for fit in fits]),
            "not_noise": _listed([fit.unexplained for fit in fits]),
            "uncertainty": uncertainty(stages, state),
            "misfit_by_element": _listed(
                np.where(power > 0, ratio(residual, power) ** 0.5, np.nan)
            ),
        },
        "left_out": {
            "pairs_used": len(recording.pairs),
            "pairs": {why: int(p.sum()) for why, p in screened.left_out.items() if p.any()},
            "elements": {
                str(number): screened.failed[number] for number in sorted(screened.failed)
            },
        },
        "corrections": screened.corrections + _corrections(stages, scanner, calibration),
        "calibration": calibration,
        "coverage": _coverage(stages, state),
    }


def _calibration(stages: Stages, state: State) -> dict[str, Any]:
    scanner = stages.scanner(state)
    found, layout = scanner.calibration, scanner.layout
    offsets = scanner.elements - layout.elements
    entries: dict[str, Any] = {
        "found_from": found.found_from,
        "water_speed": scanner.background,
        "water_speed_error": 0.0 if scanner.known_speed else found.speed_error,
        "scale": scanner.scale,
        "radius": float(np.linalg.norm(scanner.elements - layout.centre, axis=1).mean()),
    }
    if found.found_from == "nothing":
        return {"statement": "the elements showed no flaws, and were taken as stated"} | entries
    cosines = np.array([cos(radians(angle)) for angle in _ANGLES])
    ends = (0, len(scanner.frequencies) - 1)
    entries |= {
        "offsets": [_listed(row) for row in offsets],
        "directivity_angles": list(_ANGLES),
        "directivity_db": [
            _listed(scanner.log_directivity(n, cosines) * 20 / log(10)) for n in ends
        ],
        "own_share": found.own_share,
    }
    used = stages.recording.pairs.mask
    for name, numbers, alive in (
        ("senders", scanner.sources, used.any(axis=1)),
        ("receivers", np.arange(len(offsets)), used.any(axis=0)),
    ):
        gains = stages.by_frequency(state, name)
        assert gains is not None
        entries[name] = _channels(gains[:, alive], scanner.frequencies, numbers[alive])
    source = "the scan of water" if found.found_from == "water" else "the scan's own water paths"
    spread = np.sqrt(np.mean(np.sum(offsets**2, axis=1)))
    return {"statement": f"from {source}; elements lie {1e3 * spread:.2f} mm off, as RMS"} | entries


def _channels(gains: Values, frequencies: Values, numbers: Values) -> dict[str, Any]:
    """Each channel's gain, delay and polarity, relative to the typical channel."""
    sizes = np.abs(gains)
    phasors = ratio(gains, sizes)
    phasors *= np.exp(-1j * np.angle(phasors.sum(axis=1, keepdims=True)))
    delays = _DELAYS_TRIED / frequencies[0]
    agreement = (np.exp(-2j * pi * np.outer(delays, frequencies)) @ phasors).real / len(gains)
    # A narrow band cannot tell delays that differ by a period, so the least is preferred.
    cost = 0.01 * np.abs(_DELAYS_TRIED)[:, None]
    plain, reversed_ = agreement - cost, -agreement - cost
    is_reversed = 1 - reversed_.max(axis=0) < _CLEARLY_REVERSED * (1 - plain.max(axis=0))
    is_reversed &= len(frequencies) >= _FEWEST_FREQUENCIES
    relative = np.median(ratio(sizes, np.median(sizes, axis=1, keepdims=True)), axis=0)
    return {
        "elements": numbers.tolist(),
        "gain_db": _listed(20 * np.log10(relative.clip(min=1e-9))),
        "delay": _listed(delays[np.where(is_reversed, reversed_, plain).argmax(axis=0)]),
        "reversed": numbers[is_reversed].tolist(),
    }


def _corrections(stages: Stages, scanner: Scanner, calibration: dict[str, Any]) -> list[str]:
    sentences, stated = [], stages.recording.screened.stated_speed
    if abs(scanner.scale - 1) * scanner.background > _NOTABLE:
        sentences.append(f"the ring was scaled by {scanner.scale:.4f}, to suit the water's speed")
    elif not scanner.known_speed and stated and abs(scanner.background - stated) > _NOTABLE:
        sentences.append(
            f"the water has {scanner.background:.1f} m/s, and not the stated {stated:g}, if the "
            "ring has its stated size"
        )
    for name in ("senders", "receivers"):
        if numbers := calibration.get(name, {}).get("reversed"):
            listed = ", ".join(map(str, numbers))
            sentences.append(f"these {name} had reversed polarity, which was undone: {listed}")
    return sentences


def _coverage(stages: Stages, state: State) -> dict[str, Any]:
    scanner, used = stages.scanner(state), stages.recording.pairs.mask
    seen = scanner.layout.directions_seen(scanner.sources, used, scanner.layout.centre[None])[0]
    # Each gap starts at a bin that is unseen after one that is seen, and may wrap around.
    starts, width = np.flatnonzero(~seen & np.roll(seen, 1)), round(degrees(pi / DIRECTIONS))
    gaps = [[width * int(s), width * int(s + np.roll(seen, -s).argmax())] for s in starts]
    finest = scanner.background / scanner.frequencies[-1] / 2
    statement = (
        f"paths cross the centre in all directions; the finest detail is {1e3 * finest:.1f} mm"
    )
    if gaps:
        spans = " or ".join(f"{start} to {stop}" for start, stop in gaps)
        statement = (
            f"no path crosses the centre at {spans} degrees from the first axis. Edges that run "
            "that way are smeared or missing, and the values between them are not "
            "quantitative"
        )
    return {
        "statement": statement,
        "share_of_directions": float(seen.mean()),
        "missing_degrees": gaps,
        "finest_detail": float(finest),
    }


def _listed(values: Any) -> list[float | None]:
    """With four significant digits, and with null for NaN, which JSON lacks."""
    return [float(f"{value:.4g}") if np.isfinite(value) else None for value in values]
