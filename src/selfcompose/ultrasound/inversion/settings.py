"""The settings of `invert`: their checks, and the defaults that follow from the scan."""

from math import ceil, floor, inf, log10

import numpy as np
import torch
from pydantic import Field, field_validator

from selfcompose.core.config import Config, Numbers
from selfcompose.core.errors import InputError, keyword
from selfcompose.core.quantities import Frequencies, Length, Speed
from selfcompose.io.reading import Data, open_data
from selfcompose.ultrasound.inversion.domain import MAX_SIDE, MAX_WAVELENGTHS, Domain
from selfcompose.ultrasound.inversion.recording import Recording, prepare_recording
from selfcompose.ultrasound.inversion.scan import Scan, read_header, read_spectra
from selfcompose.ultrasound.inversion.spectra import pick_frequencies, transform
from selfcompose.ultrasound.inversion.stages import Stages
from selfcompose.ultrasound.inversion.traces import Traces, find_traces
from selfcompose.ultrasound.recordings import MUTED_WITHIN

_LEAST_SIDE = 16
"""Points on a side of the image. SSIM's window alone takes 11."""
_MUTED_SHARE = 0.25
"""Of a small scanner's width. It is about what `MUTED_WITHIN` is of the default ring's."""
_POINTS_PER_WAVELENGTH = 4
"""In the default image. Echoes show detail down to half a wavelength, which needs so many."""
_SLOW_WATER = 0.95
"""Times the first guess at the water's speed. Frequencies must suit the spacing even then."""


class Imaging(Config):
    """The settings of `invert`, checked and in SI units. Its docstring explains each.

    Those with `repr=False` enter a saved state's identity by way of the data.
    """

    shape: Numbers | None = Field(min_length=2, max_length=2)
    spacing: Length | None
    min_speed: Speed
    max_speed: Speed
    tv: float = Field(ge=0)
    mute: Length | None
    dead: Numbers
    background: Speed | None = Field(repr=False)
    frequency: Frequencies | None = Field(repr=False)
    attenuation: bool = Field(repr=False)

    @field_validator("shape")
    @classmethod
    def _check_shape(cls, shape: tuple[int, ...] | None) -> tuple[int, ...] | None:
        if shape and (min(shape) < _LEAST_SIDE or max(shape) > MAX_SIDE):
            raise ValueError(f"each side must have from {_LEAST_SIDE} to {MAX_SIDE} points")
        return shape


def open_recording(data: Data, water: Data | None, imaging: Imaging) -> tuple[Recording, Imaging]:
    """Read and calibrate a scan. The settings come back with the mute filled in."""
    scan, mute = _read_scan(data, imaging)
    imaging = imaging.model_copy(update={"mute": mute})
    in_water = None
    if water is not None:
        same = imaging.model_copy(update={"frequency": tuple(scan.frequencies.tolist())})
        in_water, _ = _read_scan(water, same)
        if in_water.corrections:
            raise InputError(
                f"{in_water.origin} does not cover the band of {scan.origin}; choose a common one "
                f"with {keyword('frequency')}"
            )
    return prepare_recording(scan, mute, imaging.dead, in_water, imaging.background), imaging


def _read_scan(data: Data, imaging: Imaging) -> tuple[Scan, float]:
    file = open_data(data)
    if not (find_traces(file) or file.find("data")):
        raise InputError(
            f"{file.origin}: a scan holds 'traces', 'full_dataset' or 'data', but this holds "
            f"{file.listing()}"
        )
    header = read_header(file, imaging.background)
    width = header.layout.width
    mute = imaging.mute or min(MUTED_WITHIN, _MUTED_SHARE * width)
    if not width > mute:
        raise InputError(
            f"{file.origin}: no two elements are {mute:.3g} m apart (the farthest are "
            f"{width:.3g} m); give 'elements' in metres, or a lower {keyword('mute')}"
        )
    if not find_traces(file):
        return read_spectra(file, header, imaging.frequency), mute
    traces = Traces.open(file, header, mute)
    highest = _SLOW_WATER * header.background / (2 * imaging.spacing) if imaging.spacing else inf
    return transform(traces, *pick_frequencies(traces, imaging.frequency, highest)), mute


def set_up(recording: Recording, imaging: Imaging, device: torch.device) -> tuple[Stages, Imaging]:
    """The inversion, if the settings suit the scan. They come back with the grid filled in."""
    scanner = recording.scanner
    if not imaging.min_speed < scanner.background < imaging.max_speed:
        raise InputError(
            f"the background, {scanner.background:g} m/s, must lie between the bounds "
            f"{keyword('min_speed')} and {keyword('max_speed')}"
        )
    wavelength = scanner.background / scanner.frequencies[-1]
    spacing = imaging.spacing or _rounded(wavelength / _POINTS_PER_WAVELENGTH)
    reach = np.abs(scanner.layout.elements).max(axis=0)
    shape = imaging.shape or tuple(2 * ceil(round(side / spacing, 6)) + 1 for side in reach)
    if max(shape) > MAX_SIDE:
        raise InputError(
            f"an image that covers the elements would have {shape} points, and the limit is "
            f"{MAX_SIDE} a side. It is centred on their origin; check that, or give "
            f"{keyword('shape')} and {keyword('spacing')}"
        )
    width = max(shape) * spacing
    if not 2 * spacing <= wavelength <= width / 4:
        raise InputError(
            f"an image {width:.3g} m wide with a spacing of {spacing:.3g} m is too small "
            f"or too coarse for a wavelength of {wavelength:.3g} m. It must cover 4 wavelengths, "
            f"with 2 points in each; check {keyword('shape')} and the units (0.5mm)"
        )
    domain = Domain(scanner, shape, spacing)
    interior = domain.interior[domain.image]
    if interior.sum() < _LEAST_SIDE:
        raise InputError(
            "the image does not cover the inside of the ring. It is centred on the origin of "
            "'elements', and must lie a wavelength or more inside them; check their geometry"
        )
    if interior.any(axis=0).sum() * spacing > MAX_WAVELENGTHS * wavelength:
        raise InputError(f"the image is limited to {MAX_WAVELENGTHS} wavelengths a side")
    bounds = (imaging.min_speed, imaging.max_speed)
    stages = Stages(recording, domain, bounds, imaging.tv, imaging.attenuation, device)
    return stages, imaging.model_copy(update={"shape": shape, "spacing": spacing})


def _rounded(length: float) -> float:
    """To the nearest of 1, 1.5, 2, 2.5 and so on, times a power of ten."""
    unit = 10 ** floor(log10(length)) / 2
    return float(f"{round(length / unit) * unit:.2g}")
