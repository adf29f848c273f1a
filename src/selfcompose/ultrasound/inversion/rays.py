"""A starting model from travel times along straight rays (Kak and Slaney, 1988).

Fat delays a wave by whole cycles, so the phase at one frequency cannot tell the delay. But the
phase between two neighbouring frequencies is that of their difference, the beat frequency, which is
low enough that it can. This is frequency differencing (Worthmann, Song and Dowling, 2015).

Real rays bend around fat, so straight ones make it seem too small and its rim too fast. Where that
would skip a cycle, the outline is taken from the tissue's shadow, and only deep rays are fitted.
"""

from math import ceil, pi
from typing import NamedTuple

import numpy as np
from scipy import ndimage, sparse
from scipy.sparse.linalg import lsqr

from selfcompose.io.arrays import Values
from selfcompose.ultrasound.inversion.outline import Outline
from selfcompose.ultrasound.inversion.recording import Recording
from selfcompose.ultrasound.inversion.scanner import Paths, ratio

_CELLS = 56
"""On a side of the rays' grid, which gives cells of 4 mm in the default ring. Set by trial."""
_MOST_SOURCES = 64
"""More sources would cost time, and so coarse a grid does not need them. Set by trial."""
_SMOOTHING = 0.15
"""The weight of the slowness's gradient, against the RMS misfit of the delays. Set by trial."""
_ITERATIONS = 40
"""Of LSQR (Paige and Saunders, 1982). Set by trial."""
_LONGEST_DELAY = 0.045
"""As a share of the time to cross the ring: that of fat across two thirds of its width."""
_BEAM_WIDTH = 1 / 110
"""The share of the ring over which neighbouring elements are summed. Set by trial."""
_LEAST_BEAT = 0.02
"""As a share of the lowest frequency. The phase of a slower beat is mostly noise. Set by trial."""
_OUTLINED_FROM = 1.0
"""In cycles of the lowest frequency: the delay from which the outline is needed. Set by trial."""
_SHALLOW = 0.2
"""Rays that stay within this share of the tissue's radius from its edge are bent. Set by trial."""
_INSET = (2e-3, 0.5)
"""Fat begins inside the shadow's edge by the skin, in metres, and by so many wavelengths, which
diffraction adds to a round body's shadow. Set by trial."""
_SHADOW_FREQUENCIES = 3
"""The shadow is averaged over so many of the lowest, which evens out its fringes."""


class RayImage(NamedTuple):
    speed: Values
    """In m/s."""
    is_outlined: bool
    """Whether the tissue's shadow gave its outline."""


def ray_image(recording: Recording, shape: tuple[int, ...], spacing: float) -> RayImage:
    """Sound speeds on a grid of this shape and spacing that is centred on the origin."""
    scanner, used = recording.scanner, recording.pairs.mask.copy()
    used[np.arange(len(used)) % ceil(len(used) / _MOST_SOURCES) > 0] = False
    senders, receivers = np.nonzero(used)
    points, delays = scanner.elements @ [1, 1j], _delays(recording)[used]
    starts, ends = points[scanner.sources[senders]], points[receivers]
    outline = None
    if np.quantile(np.abs(delays), 0.95) * recording.frequencies[0] > _OUTLINED_FROM:
        outline = _outline(recording)
    if outline:
        depths = outline.depth_of_paths(starts, ends)
        deep = depths > _SHALLOW * depths.max(where=np.isfinite(depths), initial=0)
        starts, ends, delays = starts[deep], ends[deep], delays[deep]

    # Solve for the slowness in excess of the water's, with a penalty on its gradient.
    cell = 2 * np.abs(scanner.elements).max() / (_CELLS - 1)
    roughness = _SMOOTHING * len(senders) ** 0.5 * _gradient_matrix()
    matrix = sparse.vstack([_ray_matrix(starts, ends, cell, outline), roughness], "csr")
    loads = np.concatenate([delays / cell, np.zeros(roughness.shape[0])])
    excess = lsqr(matrix, loads, iter_lim=_ITERATIONS * (3 if outline else 1))[0]

    x, y = np.meshgrid(*[(np.arange(n) - (n - 1) / 2) * spacing for n in shape], indexing="ij")
    places = np.array([x, y]) / cell + (_CELLS - 1) / 2
    excess = ndimage.map_coordinates(excess.reshape(_CELLS, -1), places)
    if outline:
        wavelength = scanner.background / recording.frequencies[0]
        excess *= (0.5 + outline.depth(x + 1j * y) / wavelength).clip(0, 1)
    speed = scanner.background / (1 + scanner.background * excess).clip(0.5, 2)
    return RayImage(speed, outline is not None)


def _outline(recording: Recording) -> Outline | None:
    pairs, numbers = recording.pairs, range(min(_SHADOW_FREQUENCIES, len(recording.frequencies)))
    paths = Paths(recording.scanner, pairs)
    water = pairs.product(recording.gains)[numbers] * [paths.water(n) for n in numbers]
    products = (recording.data[: len(water), pairs.mask] * water.conj()).real
    shares = ratio(products, np.abs(water) ** 2).mean(axis=0).clip(-1, 2)
    starts, ends = (recording.scanner.elements @ [1, 1j])[paths.ends]
    shadow = Outline.of_shadow(starts, ends, shares)
    inset = _INSET[0] + _INSET[1] * recording.scanner.background / recording.frequencies[0]
    return shadow and Outline(shadow.reach - inset)


def _ray_matrix(
    starts: Values, ends: Values, cell: float, outline: Outline | None
) -> sparse.csr_array:
    """The length of each ray in each cell and inside the outline, from samples along the ray.

    `starts` and `ends` are complex numbers in metres, and the lengths are in cells.
    """
    samples = 2 * _CELLS
    points = starts[:, None] + (np.arange(samples) + 0.5) / samples * (ends - starts)[:, None]
    rows, columns = np.rint(np.array([points.real, points.imag]) / cell + (_CELLS - 1) / 2)
    lengths = np.abs(ends - starts).repeat(samples) / (samples * cell)
    if outline:
        lengths *= outline.depth(points).ravel() > 0
    cells = (rows * _CELLS + columns).astype(int).ravel()
    places = (np.arange(len(starts)).repeat(samples), cells)
    return sparse.csr_array((lengths, places), (len(starts), _CELLS**2))


def _gradient_matrix() -> sparse.sparray:
    """The differences between neighbouring cells, along both axes."""
    difference = sparse.eye(_CELLS - 1, _CELLS, 1) - sparse.eye(_CELLS - 1, _CELLS)
    same = sparse.eye(_CELLS)
    return sparse.vstack([sparse.kron(difference, same), sparse.kron(same, difference)])


def _delays(recording: Recording) -> Values:
    """How many seconds later than through water each wave arrives, by (source, element)."""
    scanner, pairs = recording.scanner, recording.pairs
    angles = np.arctan2(*(scanner.elements - scanner.layout.centre).T)
    around_ring = np.argsort(angles[scanner.sources])[:, None]
    widths = np.multiply(pairs.mask.shape, _BEAM_WIDTH)

    # Summing neighbours forms beams along the straight path. Scattered waves, which come late
    # and from the side, would otherwise make the tissue seem slow by half a cycle.
    paths, shifts = Paths(scanner, pairs), recording.data * pairs.mask
    for number, gains in enumerate(pairs.product(recording.gains)):
        shifts[number, pairs.mask] *= np.conj(gains * paths.water(number))
    in_order = (slice(None), around_ring, np.argsort(angles))
    shifts[in_order] = ndimage.gaussian_filter(shifts[in_order], (0, *widths), mode="wrap")
    shifts /= np.abs(shifts).mean(axis=(1, 2), keepdims=True)
    beat, phasors = _beat(recording.frequencies, shifts)

    # In a sinogram, which is laid out by the source's place on the ring and the receiver's angle
    # from it, neighbours have nearly the same delay.
    from_source = np.argsort((angles - angles[scanner.sources[around_ring]]) % (2 * pi), axis=1)
    sinogram = (phasors * pairs.mask)[around_ring, from_source]
    phases = np.angle(ndimage.gaussian_filter(sinogram, widths, mode="wrap"))
    crossing = np.ptp(scanner.elements, axis=0).max() / scanner.background
    if beat * _LONGEST_DELAY * crossing > 0.5:
        # Unwrap only if a delay may exceed half a cycle, since it can slip in the tissue's shadow.
        phases = np.unwrap(phases)
    # A median over neighbouring sources removes those that slipped.
    phases = ndimage.median_filter(phases, (1 + 2 * int(4 * widths[0]), 1), mode="wrap")
    delays = np.empty(phases.shape)
    delays[around_ring, from_source] = phases / (2 * pi * beat)
    return delays


def _beat(frequencies: Values, shifts: Values) -> tuple[float, Values]:
    """The lowest useful beat frequency, and by (source, element) a number with the phase there.

    `shifts` have the data's phase relative to water. All neighbouring frequencies with about that
    difference are summed. If there are none, the lowest frequency itself has to serve.
    """
    gaps, lowest = np.diff(frequencies), frequencies[0]
    beat = gaps.min(where=gaps > _LEAST_BEAT * lowest, initial=lowest)
    alike = np.abs(gaps - beat) < 0.1 * beat
    if not alike.any():
        return lowest, shifts[0]
    return beat, (shifts[1:] * shifts[:-1].conj())[alike].sum(axis=0)
