"""A starting model from travel times along straight rays.

Fat delays a wave by whole cycles, so one frequency cannot tell the delay. The phase between two
neighbouring frequencies is that of their difference, which is low enough that it can.
"""

from math import pi

import numpy as np
from scipy import ndimage, sparse
from scipy.sparse.linalg import lsqr

from selfcompose.io.arrays import Values
from selfcompose.ultrasound.inversion.recording import Recording

_CELLS = 56
_MOST_SOURCES = 64
_SMOOTHING = 0.15
_LONGEST_DELAY = 0.045
"""Of the time to cross the ring: a breast of fat that fills two thirds of it."""
_RESOLVED = 110
"""Delays are blurred over this share of the ring."""


def ray_image(recording: Recording, shape: tuple[int, ...], spacing: float) -> Values:
    """Sound speeds on the image's grid."""
    chosen = slice(None, None, -(-len(recording.sources) // _MOST_SOURCES))
    used, elements = recording.used[chosen], recording.elements
    rows, columns = np.nonzero(used)
    starts, ends = elements[recording.sources[chosen]][rows], elements[columns]
    cell = 2 * np.abs(elements).max() / (_CELLS - 1)
    along = (np.arange(2 * _CELLS) + 0.5)[:, None, None] / (2 * _CELLS)
    i, j = np.rint((starts + along * (ends - starts)) / cell + (_CELLS - 1) / 2).astype(int).T
    lengths = np.linalg.norm(ends - starts, axis=1).repeat(len(along)) / len(along) / cell
    rays = np.arange(len(rows)).repeat(len(along))
    paths = sparse.csr_array((lengths, (rays, (i * _CELLS + j).ravel())), (len(rows), _CELLS**2))
    slope, same = (
        sparse.eye(_CELLS - 1, _CELLS, 1) - sparse.eye(_CELLS - 1, _CELLS),
        sparse.eye(_CELLS),
    )
    rough = (
        _SMOOTHING
        * len(rows) ** 0.5
        * sparse.vstack([sparse.kron(slope, same), sparse.kron(same, slope)])
    )
    times = np.r_[_delays(recording)[chosen][used] / cell, np.zeros(rough.shape[0])]
    slowness = lsqr(sparse.vstack([paths, rough], "csr"), times, iter_lim=40)[0]
    axes = [(np.arange(n) - (n - 1) / 2) * spacing / cell + (_CELLS - 1) / 2 for n in shape]
    extra = ndimage.map_coordinates(
        slowness.reshape(_CELLS, _CELLS), np.meshgrid(*axes, indexing="ij")
    )
    return np.asarray(recording.background / (1 + extra * recording.background).clip(0.5, 2))


def _delays(recording: Recording) -> Values:
    """Seconds later than through water, by (source, element)."""
    angles = np.arctan2(*(recording.elements - recording.elements.mean(axis=0)).T)
    rows, widths = (
        np.argsort(angles[recording.sources])[:, None],
        np.divide(recording.used.shape, _RESOLVED),
    )
    shifts, gaps = (
        recording.data * recording.water.conj() * recording.used,
        np.diff(recording.frequencies),
    )
    # Summing neighbours forms beams along the straight path. Scattered waves, which come late
    # and from the side, would otherwise make the tissue seem slow by half a cycle.
    ring = (slice(None), rows, np.argsort(angles))
    shifts[ring] = ndimage.gaussian_filter(shifts[ring], (0, *widths), mode="wrap")
    shifts /= np.abs(shifts).mean(axis=(1, 2), keepdims=True)
    beat = gaps.min(where=gaps > 0.02 * recording.frequencies[0], initial=recording.frequencies[0])
    close = np.abs(gaps - beat) < 0.1 * beat
    phasors = (shifts[1:] * shifts[:-1].conj())[close].sum(axis=0) if close.any() else shifts[0]
    # Laid out by each source's place on the ring and the angle from it, neighbours are alike.
    columns = np.argsort((angles - angles[recording.sources[rows]]) % (2 * pi), axis=1)
    smooth = ndimage.gaussian_filter((phasors * recording.used)[rows, columns], widths, mode="wrap")
    turns, phases = np.angle(smooth), np.empty(phasors.shape)
    longest = _LONGEST_DELAY * np.ptp(recording.elements, axis=0).max() / recording.background
    if beat * longest > 0.5:
        # Only if need be, since this can slip a cycle in the tissue's shadow.
        turns = np.unwrap(turns)
    phases[rows, columns] = ndimage.median_filter(
        turns, (1 + 2 * int(4 * widths[0]), 1), mode="wrap"
    )
    return phases / (2 * pi * beat)
