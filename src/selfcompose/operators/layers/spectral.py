"""Convolution as a product with the lowest Fourier modes."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn


def modes_on(grid: Sequence[int], most: int) -> list[int]:
    """A mode that the training grid lacks would stay untrained, and spoil finer grids."""
    return [max(1, min(most, size // 2)) for size in grid]


class SpectralConvolution(nn.Module):
    """Keeps wavenumbers -m ... m-1 on each axis, and 0 ... m-1 on the last.

    A weight belongs to its wavenumber on every grid; one that a grid lacks is left out.
    """

    def __init__(self, inputs: int, outputs: int, modes: Sequence[int]) -> None:
        super().__init__()
        self.modes = tuple(modes)
        kept = [*(2 * m for m in self.modes[:-1]), self.modes[-1]]
        self.weight = nn.Parameter(torch.randn(*kept, inputs, outputs, 2) / (2 * inputs))

    def forward(self, fields: Tensor, onto: Sequence[int] | None = None) -> Tensor:
        """`onto` is the result's grid, if that is another over the same domain."""
        given, onto = fields.shape[2:], onto or fields.shape[2:]
        grid = list(map(min, given, onto, strict=True))
        weight = torch.view_as_complex(self.weight)
        last = min(self.modes[-1], grid[-1] // 2 + 1)
        # One axis at a time, so that dropped modes are never transformed further.
        spectrum = torch.fft.rfft(fields.to(self.weight.dtype), norm="forward")[..., :last]
        weight = weight.narrow(len(grid) - 1, 0, last)
        kept = []
        for axis, (size, modes) in enumerate(zip(grid[:-1], self.modes, strict=False)):
            low, high = min(modes, size // 2), min(modes, (size + 1) // 2)
            kept.append(torch.arange(-low, high, device=fields.device))
            spectrum = torch.fft.fft(spectrum, dim=2 + axis, norm="forward")
            spectrum = spectrum.index_select(2 + axis, kept[axis] % given[axis])
            weight = weight.narrow(axis, modes - low, low + high)
        spectrum = (spectrum.movedim((0, 1), (-2, -1)) @ weight).movedim((-2, -1), (0, 1))
        for axis, index in enumerate(kept):
            shape = [*spectrum.shape[: 2 + axis], onto[axis], *spectrum.shape[3 + axis :]]
            spectrum = spectrum.new_zeros(shape).index_copy(2 + axis, index % onto[axis], spectrum)
            spectrum = torch.fft.ifft(spectrum, dim=2 + axis, norm="forward")
        result: Tensor = torch.fft.irfft(spectrum, n=onto[-1], norm="forward")
        return result
