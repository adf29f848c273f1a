"""The grid that an inversion works on, and the part of it that may differ from water.

That part is called the support. Keeping it close to the tissue makes solves cheaper, since they
cost by the area, and keeps noise out of the water.
"""

from math import ceil

import numpy as np
from scipy import ndimage

from selfcompose.io.arrays import Values
from selfcompose.ultrasound.inversion.scanner import Scanner

type Block = list[tuple[int, int]]
"""A rectangle, as the start and stop on each axis. These are indices of the requested image, so
they lie outside its range where the rectangle reaches beyond it."""

MAX_SIDE = 2048
"""Points on a side of the grid. A bound on memory."""
MAX_WAVELENGTHS = 250
"""On a side of the grid, at the highest frequency. The fields of 256 elements then take 2.7 GB."""
_MOST_PADDED_WAVELENGTHS = 100
"""The side up to which a small image is padded, at the lowest frequency.

This is a choice, to bound the cost of a small image in a large ring. The default ring spans 44
wavelengths at 300 kHz.
"""
_CLEARANCE = 1.0
"""In wavelengths: how far from the elements tissue is sought, as their fields are singular."""
_LEAST_CLEARANCE = 0.25
"""In wavelengths: how near the support may come to the elements, once it has proved too small."""
_BLUR = 1 / 3
"""In wavelengths: the Gaussian blur that removes noise before tissue is sought. Set by trial."""
_TISSUE_SHARE = 0.12
"""Tissue is where the blurred contrast exceeds this share of its peak. Set by trial."""
_MARGIN = 1.3
"""In wavelengths: the water that the support includes around the tissue. Set by trial."""
_TAPER = 0.8
"""In wavelengths: the width over which the window falls to zero inside the margin. Set by trial."""
_FFT_MULTIPLE = 16
"""The sides of a block are multiples of this, for which the FFT is fast."""


class Domain:
    """The requested image, padded if it does not cover the inside of the ring.

    Tissue outside the image delays the waves as much as tissue within it, so it has to be fitted
    too, and is cropped only at the end. Wavelengths here are the lowest frequency's, in water.

    Attributes:
        axes: The coordinates of the padded grid, in metres.
        image: The slices of the padded grid that are the requested image.
        interior: Booleans on the padded grid, true inside the ring and clear of the elements.
        widest_support: Like `interior`, but nearly up to the elements.
    """

    def __init__(self, scanner: Scanner, shape: tuple[int, ...], spacing: float) -> None:
        self.spacing = spacing
        wavelength, shortest = scanner.background / scanner.frequencies[[0, -1]]
        self.points_per_wavelength = wavelength / spacing
        centre, radius = scanner.layout.centre, scanner.layout.radii.min()

        longest = min(_MOST_PADDED_WAVELENGTHS * wavelength, MAX_WAVELENGTHS * shortest)
        sides = np.minimum(2 * (np.abs(centre) + radius), longest) / spacing
        self.padding = ((sides.clip(max=MAX_SIDE) - shape) // 2).clip(min=0).astype(int).tolist()
        self.image = tuple(slice(p, p + n) for p, n in zip(self.padding, shape, strict=True))
        self.shape = tuple(n + 2 * p for p, n in zip(self.padding, shape, strict=True))
        self.axes = [(np.arange(n) - (n - 1) / 2) * spacing for n in self.shape]

        depth = scanner.layout.depth(self.axes)
        self.interior = depth > _CLEARANCE * wavelength
        self.widest_support = depth > _LEAST_CLEARANCE * wavelength

    def padded(self, image: Values) -> Values:
        """Values on the requested image, with zeros around them."""
        return np.pad(image, [(width, width) for width in self.padding])

    def slices(self, block: Block) -> tuple[slice, ...]:
        """Where a block lies in the padded grid."""
        spans = zip(block, self.padding, strict=True)
        return tuple(slice(start + width, stop + width) for (start, stop), width in spans)

    def block_axes(self, block: Block) -> list[Values]:
        """A block's coordinates in metres."""
        return [axis[part] for axis, part in zip(self.axes, self.slices(block), strict=True)]

    def embedded(self, values: Values, block: Block) -> Values:
        """Values on a block, with zeros on the rest of the padded grid."""
        whole = np.zeros(self.shape, np.result_type(values, float))
        whole[self.slices(block)] = values
        return whole

    def blurred(self, values: Values) -> Values:
        """Without the detail that is finer than about a wavelength."""
        return ndimage.gaussian_filter(values, _BLUR * self.points_per_wavelength)

    def tissue(self, contrast: Values) -> Values:
        """Booleans that are true where the contrast stands out from water."""
        strength = np.abs(self.blurred(contrast))
        return strength >= _TISSUE_SHARE * strength.max()

    def first_support(self, contrast: Values) -> Values:
        """The ring's interior, but only within the image if the starting model's tissue is."""
        within = np.zeros(self.shape, bool)
        within[self.image] = True
        if (self.tissue(contrast * self.interior) & self.interior & ~within).any():
            return self.interior
        return self.interior & within

    def support_around(self, contrast: Values, margin: float = _MARGIN) -> Values:
        """The tissue, all that it encloses, and a margin of water."""
        distance = ndimage.distance_transform_edt(~self.tissue(contrast))
        near = distance <= margin * self.points_per_wavelength
        return ndimage.binary_fill_holes(near) & self.interior

    def is_cut_off(self, contrast: Values) -> bool:
        """Whether tissue reaches the padded grid's border, where the ring's interior goes on."""
        border = np.pad(np.zeros(np.subtract(self.shape, 2), bool), 1, constant_values=True)
        if not (border & self.interior).any():
            return False
        distance = ndimage.distance_transform_edt(~(border & self.interior))
        return bool(distance[self.tissue(contrast)].min() < _TAPER / 2 * self.points_per_wavelength)

    def block_around(self, support: Values) -> Block:
        """A rectangle that holds the support, centred on it as far as the grid allows."""
        block = []
        (bounds,) = ndimage.find_objects(support.astype(int))
        for part, size, width in zip(bounds, self.shape, self.padding, strict=True):
            length = min(size, _FFT_MULTIPLE * ceil((part.stop - part.start) / _FFT_MULTIPLE))
            start = min(max(0, (part.start + part.stop - length) // 2), size - length) - width
            block.append((start, start + length))
        return block

    def window(self, support: Values) -> Values:
        """One inside the support, falling smoothly to zero at its edge."""
        depth = ndimage.distance_transform_edt(np.pad(support, 1))[1:-1, 1:-1]
        return np.sin(np.pi / 2 * (depth / (_TAPER * self.points_per_wavelength)).clip(0, 1)) ** 2
