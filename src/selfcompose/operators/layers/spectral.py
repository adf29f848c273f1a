"""Convolution as a product with the lowest Fourier modes (Li et al., 2021)."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn


def modes_on(grid: Sequence[int], most: int) -> list[int]:
    """The modes to keep on each axis. One that the training grid lacks would stay untrained."""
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
        # Select the kept modes on the other axes, and the weights that belong to them.
        kept = []
        for axis, (size, modes) in enumerate(zip(grid[:-1], self.modes, strict=False)):
            low, high = min(modes, size // 2), min(modes, (size + 1) // 2)
            kept.append(torch.arange(-low, high, device=fields.device))
            spectrum = torch.fft.fft(spectrum, dim=2 + axis, norm="forward")
            spectrum = spectrum.index_select(2 + axis, kept[axis] % given[axis])
            weight = weight.narrow(axis, modes - low, low + high)
        spectrum = (spectrum.movedim((0, 1), (-2, -1)) @ weight).movedim((-2, -1), (0, 1))
        # Put the modes in their places on the result's grid, and transform back.
        for axis, index in enumerate(kept):
            shape = [*spectrum.shape[: 2 + axis], onto[axis], *spectrum.shape[3 + axis :]]
            spectrum = spectrum.new_zeros(shape).index_copy(2 + axis, index % onto[axis], spectrum)
            spectrum = torch.fft.ifft(spectrum, dim=2 + axis, norm="forward")
        return real_inverse_fft(spectrum, onto[-1])


def real_inverse_fft(spectrum: Tensor, size: int, norm: str = "forward") -> Tensor:
    """The inverse real FFT along the last axis, with the same result on every device.

    A real signal's modes 0 and size / 2 are real, but a learned spectrum's need not be. The CPU
    ignores their imaginary parts, whereas cuFFT leaves the result undefined, so we drop them first.
    """
    numbers = torch.arange(spectrum.shape[-1], device=spectrum.device)
    is_complex = (numbers > 0) & (2 * numbers != size)
    return torch.fft.irfft(
        torch.complex(spectrum.real, spectrum.imag * is_complex), size, norm=norm
    )
