"""A starting model from travel times along straight rays (Kak and Slaney, 1988).

Fat delays a wave by whole cycles, so the phase at one frequency cannot tell the delay. But the
phase between two neighbouring frequencies is that of their difference, the beat frequency, which is
low enough that it can.
"""

from math import ceil, pi

import numpy as np
from scipy import ndimage, sparse
from scipy.sparse.linalg import lsqr

from selfcompose.io.arrays import Values
from selfcompose.ultrasound.inversion.recording import Recording, ring_centre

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


def ray_image(recording: Recording, shape: tuple[int, ...], spacing: float) -> Values:
    """Sound speeds in m/s, on a grid of this shape and spacing that is centred on the origin."""
    chosen = slice(None, None, ceil(len(recording.sources) / _MOST_SOURCES))
    used, elements = recording.used[chosen], recording.elements
    senders, receivers = np.nonzero(used)
    cell, middle = 2 * np.abs(elements).max() / (_CELLS - 1), (_CELLS - 1) / 2
    points = elements / cell + middle
    rays = _ray_matrix(points[recording.sources[chosen]][senders], points[receivers])

    # Solve for the slowness in excess of the water's, with a penalty on its gradient.
    roughness = _SMOOTHING * len(senders) ** 0.5 * _gradient_matrix()
    delays = np.concatenate([_delays(recording)[chosen][used] / cell, np.zeros(roughness.shape[0])])
    excess = lsqr(sparse.vstack([rays, roughness], "csr"), delays, iter_lim=_ITERATIONS)[0]

    axes = [(np.arange(n) - (n - 1) / 2) * spacing / cell + middle for n in shape]
    grid = np.meshgrid(*axes, indexing="ij")
    relative = 1 + recording.background * ndimage.map_coordinates(excess.reshape(_CELLS, -1), grid)
    return np.asarray(recording.background / relative.clip(0.5, 2))


def _ray_matrix(starts: Values, ends: Values) -> sparse.csr_array:
    """The length of each ray in each cell, from samples along it. All is in units of cells."""
    samples = 2 * _CELLS
    along = (np.arange(samples) + 0.5)[:, None, None] / samples
    rows, columns = np.rint(starts + along * (ends - starts)).astype(int).T
    lengths = np.linalg.norm(ends - starts, axis=1).repeat(samples) / samples
    places = (np.arange(len(starts)).repeat(samples), (rows * _CELLS + columns).ravel())
    return sparse.csr_array((lengths, places), (len(starts), _CELLS**2))


def _gradient_matrix() -> sparse.sparray:
    """The differences between neighbouring cells, along both axes."""
    difference = sparse.eye(_CELLS - 1, _CELLS, 1) - sparse.eye(_CELLS - 1, _CELLS)
    same = sparse.eye(_CELLS)
    return sparse.vstack([sparse.kron(difference, same), sparse.kron(same, difference)])


def _delays(recording: Recording) -> Values:
    """How many seconds later than through water each wave arrives, by (source, element)."""
    angles = np.arctan2(*(recording.elements - ring_centre(recording.elements)).T)
    around_ring = np.argsort(angles[recording.sources])[:, None]
    widths = np.multiply(recording.used.shape, _BEAM_WIDTH)

    # Summing neighbours forms beams along the straight path. Scattered waves, which come late
    # and from the side, would otherwise make the tissue seem slow by half a cycle.
    shifts = recording.data * recording.water.conj() * recording.used
    in_order = (slice(None), around_ring, np.argsort(angles))
    shifts[in_order] = ndimage.gaussian_filter(shifts[in_order], (0, *widths), mode="wrap")
    shifts /= np.abs(shifts).mean(axis=(1, 2), keepdims=True)
    beat, phasors = _beat(recording.frequencies, shifts)

    # In a sinogram, which is laid out by the source's place on the ring and the receiver's angle
    # from it, neighbours have nearly the same delay.
    from_source = np.argsort((angles - angles[recording.sources[around_ring]]) % (2 * pi), axis=1)
    sinogram = (phasors * recording.used)[around_ring, from_source]
    phases = np.angle(ndimage.gaussian_filter(sinogram, widths, mode="wrap"))
    crossing = np.ptp(recording.elements, axis=0).max() / recording.background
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
