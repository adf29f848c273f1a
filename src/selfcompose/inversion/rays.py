"""A starting model from travel times along straight rays.

Fat delays a wave by whole cycles, so one frequency cannot tell the delay. The phase between two
neighbouring frequencies is that of their difference, which is low enough that it can.
"""

from math import pi

import numpy as np
from scipy import ndimage, sparse
from scipy.sparse.linalg import lsqr

from selfcompose.data.arrays import Values
from selfcompose.inversion.recording import Recording

_CELLS = 56
_MOST_SOURCES = 64
_SMOOTHING = 0.15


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
    return np.asarray(1 / (1 / recording.background + extra))


def _delays(recording: Recording) -> Values:
    """Seconds later than through water, by (source, element)."""
    shifts, gaps = recording.data * recording.water.conj(), np.diff(recording.frequencies)
    shifts /= np.abs(shifts).mean(axis=(1, 2), keepdims=True)
    beat = gaps.min(where=gaps > 0.02 * recording.frequencies[0], initial=recording.frequencies[0])
    close = np.abs(gaps - beat) < 0.1 * beat
    phasors = (shifts[1:] * shifts[:-1].conj())[close].sum(axis=0) if close.any() else shifts[0]
    angles = np.arctan2(*(recording.elements - recording.elements.mean(axis=0)).T)
    phases = np.zeros(phasors.shape)
    for row, source in enumerate(recording.sources):
        # Around the ring from the source, the path starts and ends in water.
        order = np.argsort((angles - angles[source]) % (2 * pi))
        order = order[recording.used[row, order]]
        smooth = ndimage.gaussian_filter1d(phasors[row, order], len(angles) / 170)
        phases[row, order] = np.unwrap(np.angle(smooth))
    return phases / (2 * pi * beat)
