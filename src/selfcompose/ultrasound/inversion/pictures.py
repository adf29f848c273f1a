"""The picture that `invert` writes beside its image: the maps, and under them the report."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from selfcompose.io.arrays import Values
from selfcompose.io.pictures import draw_field, picture, signed
from selfcompose.ultrasound.inversion.recording import Recording

_COLUMNS = 4
_COVERAGE_POINTS = 25
"""On a side of the map of coverage."""


def draw_inversion(
    path: Path,
    speed: Values,
    attenuation: Values | None,
    truth: Values | None,
    history: Sequence[tuple[float, float]],
    report: dict[str, Any],
    recording: Recording,
) -> None:
    """Draw the maps that there are, the fit, the coverage, and the calibration if there was one.

    Args:
        path: The picture's file.
        speed: The image, in m/s.
        attenuation: In dB/(cm MHz).
        truth: The true speeds. The image then takes their colour scale.
        history: The frequency in Hz and the misfit of each step.
        report: As `make_report` gives it.
        recording: The scan.
    """
    shown = speed if truth is None else truth
    scale = {"vmin": shown.min(), "vmax": shown.max()}
    maps = [(speed, "sound speed: image", "m/s", scale)]
    if truth is not None:
        maps.append((truth, "sound speed: truth", "m/s", scale))
        maps.append((speed - truth, "error", "m/s", signed(speed - truth, 0.999)))
    if attenuation is not None:
        maps.append((attenuation, "attenuation", "dB/(cm MHz)", {"cmap": "magma", "vmin": 0}))
    is_calibrated = "offsets" in report["calibration"]
    rows = -(-(len(maps) + 4 + 4 * is_calibrated) // _COLUMNS)
    with picture(path, rows, _COLUMNS, size=(4.2, 3.3)) as every:
        panels = iter(every)
        for values, title, unit, style in maps:
            draw_field(next(panels), values, title, unit, report["image"]["spacing"], **style)
        _draw_coverage(next(panels), recording)
        _draw_fit([next(panels) for _ in range(3)], history, report)
        if is_calibrated:
            _draw_calibration([next(panels) for _ in range(4)], report)
        for spare in panels:
            spare.set_axis_off()


def _draw_coverage(panel: Axes, recording: Recording) -> None:
    scanner, failed = recording.scanner, list(recording.screened.failed)
    layout, cell = scanner.layout, scanner.layout.width / _COVERAGE_POINTS
    axes = [c + cell * (np.arange(_COVERAGE_POINTS) - _COVERAGE_POINTS // 2) for c in layout.centre]
    inside, shares = layout.depth(axes) > 0, np.full((_COVERAGE_POINTS,) * 2, np.nan)
    points = np.stack(np.meshgrid(*axes, indexing="ij"), axis=-1)[inside]
    shares[inside] = layout.directions_seen(scanner.sources, recording.pairs.mask, points).mean(1)
    mesh = panel.pcolormesh(1e3 * axes[1], 1e3 * axes[0], 100 * shares, vmin=0, vmax=100)
    panel.figure.colorbar(mesh, ax=panel, shrink=0.85, label="% of directions")
    panel.plot(*1e3 * layout.elements.T[::-1], "k.", markersize=3)
    panel.plot(*1e3 * layout.elements[failed].T[::-1], "rx")
    title = "coverage" + ("; crosses are left out" if failed else "")
    panel.set(title=title, xlabel="y (mm)", ylabel="x (mm)", aspect="equal")
    panel.use_sticky_edges = False
    panel.invert_yaxis()


def _draw_fit(
    panels: list[Axes], history: Sequence[tuple[float, float]], report: dict[str, Any]
) -> None:
    steps, frequencies, elements = panels
    hertz, misfits = np.transpose(history)
    dots = steps.scatter(range(1, len(hertz) + 1), misfits, 12, hertz / 1e3)
    steps.set(title="misfit by step", xlabel="step", ylabel="residual / data", yscale="log")
    steps.figure.colorbar(dots, ax=steps, shrink=0.85, label="frequency (kHz)")
    fit = report["fit"]
    for key, label in (("misfit", "all"), ("not_noise", "not noise")):
        frequencies.plot(np.divide(fit["frequencies"], 1e3), fit[key], "o-", label=label)
    frequencies.set(title="misfit by frequency", xlabel="frequency (kHz)")
    frequencies.legend()
    elements.plot(np.array(fit["misfit_by_element"], float), ".")
    elements.set(title="misfit by element", xlabel="element")
    for panel in (frequencies, elements):
        panel.set(ylabel="residual / data", ylim=(0, 1.1 * panel.get_ylim()[1]))


def _draw_calibration(panels: list[Axes], report: dict[str, Any]) -> None:
    (gains, delays, offsets, directivity), found = panels, report["calibration"]
    for name in ("senders", "receivers"):
        channels = found[name]
        gains.plot(channels["elements"], channels["gain_db"], ".", label=name)
        delays.plot(channels["elements"], np.multiply(channels["delay"], 1e6), ".", label=name)
    gains.set(title="gains", xlabel="element", ylabel="dB")
    delays.set(title="delays", xlabel="element", ylabel="µs")
    offsets.plot(np.multiply(found["offsets"], 1e3), ".", label=["x", "y"])
    offsets.set(title="offsets from the stated positions", xlabel="element", ylabel="mm")
    for decibels, end in zip(found["directivity_db"], (0, -1), strict=True):
        label = f"{report['fit']['frequencies'][end] / 1e3:g} kHz"
        directivity.plot(found["directivity_angles"], decibels, label=label)
    directivity.set(title="directivity, with spreading", xlabel="angle (degrees)", ylabel="dB")
    for panel in panels:
        panel.legend()
