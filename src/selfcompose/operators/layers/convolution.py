"""Convolutions and grid transfers for any number of dimensions and any grid size."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

_CONVOLVE = {1: functional.conv1d, 2: functional.conv2d, 3: functional.conv3d}
_TRANSPOSED = {
    1: functional.conv_transpose1d,
    2: functional.conv_transpose2d,
    3: functional.conv_transpose3d,
}
_LINEAR_TAPS = {3: (0.25, 0.5, 0.25), 4: (0.25, 0.75, 0.75, 0.25)}
"""Multigrid's full weighting and linear interpolation, by the size of the kernel."""
_AVERAGE = {1: functional.avg_pool1d, 2: functional.avg_pool2d, 3: functional.avg_pool3d}
_NARROWEST_IN_BFLOAT16 = 8
"""On a CPU, a grid with a shorter axis than this, or than the kernel, is convolved in float32.

On such grids, oneDNN's bfloat16 kernels in torch 2.16 give wrong gradients of the weights, or
crash. Coarse levels are small, so their precision costs no time.
"""


class _Filter(nn.Module):
    """A bank of kernels.

    A complex bank is linear over the complex numbers. Its fields hold each channel's real part and
    then its imaginary part, and channel counts include both. Building its real kernel takes time,
    so a caller that applies it often may build that once, and pass it as `kernel`.
    """

    periodic = False

    def __init__(self, dims: int, rows: int, columns: int, size: int, is_complex: bool) -> None:
        super().__init__()
        self.dims, self.is_complex, self.reach = dims, is_complex, size
        bound = (columns * size**dims) ** -0.5
        shape = (rows, columns // 2 if is_complex else columns, *[size] * dims)
        self.weight = nn.Parameter(torch.empty(shape).uniform_(-bound, bound))

    @torch.no_grad()
    def start_smooth(self, gain: float) -> None:
        """Make every kernel the same low-pass filter, times a random rotation of the channels."""
        kernels = gain * nn.init.orthogonal_(torch.empty(self.weight.shape[:2]))
        for _ in range(self.dims):
            kernels = kernels[..., None] * torch.tensor(_LINEAR_TAPS[self.weight.shape[-1]])
        self.weight.copy_(kernels)

    def convolve(
        self, function: Callable[..., Tensor], fields: Tensor, kernel: Tensor | None, *rest: Any
    ) -> Tensor:
        """One of torch's convolutions with this bank, in a precision that is safe on this grid."""
        kernel = self.kernel() if kernel is None else kernel
        narrowest = max(_NARROWEST_IN_BFLOAT16, self.reach)
        if torch.is_autocast_enabled("cpu") and fields.is_cpu and min(fields.shape[2:]) < narrowest:
            with torch.autocast("cpu", enabled=False):
                result = function(fields.to(self.weight.dtype), kernel, *rest)
            return result.to(torch.get_autocast_dtype("cpu"))
        return function(fields, kernel, *rest)

    def kernel(self) -> Tensor:
        """The weights as one real bank."""
        if not self.is_complex:
            return self.weight
        real, imaginary = self.weight.chunk(2)
        rows = torch.stack([real, -imaginary], dim=2), torch.stack([imaginary, real], dim=2)
        return torch.stack(rows, dim=1).flatten(2, 3).flatten(0, 1)


class Convolution(_Filter):
    """A convolution that is padded so that n points become ceil(n / stride)."""

    def __init__(
        self,
        dims: int,
        inputs: int,
        outputs: int,
        size: int = 3,
        *,
        stride: int = 1,
        dilation: int = 1,
        bias: bool = False,
        is_complex: bool = False,
    ) -> None:
        super().__init__(dims, outputs, inputs, size, is_complex)
        self.stride, self.dilation, self.padding = stride, dilation, dilation * ((size - 1) // 2)
        self.reach = dilation * (size - 1) + 1
        bound = (inputs * size**dims) ** -0.5
        self.bias = nn.Parameter(torch.empty(outputs).uniform_(-bound, bound)) if bias else None

    def forward(self, fields: Tensor, kernel: Tensor | None = None) -> Tensor:
        padding = self.padding
        if self.reach % 2 == 0:
            fields = pad_to_multiple(fields, self.stride)
        if self.periodic and padding:
            fields, padding = _wrap(fields, padding), 0
        return self.convolve(
            _CONVOLVE[self.dims], fields, kernel, self.bias, self.stride, padding, self.dilation
        )


class Prolongation(_Filter):
    """A stride-2 transposed convolution back to the grid that a restriction came from."""

    def __init__(
        self, dims: int, inputs: int, outputs: int, size: int, *, is_complex: bool = False
    ) -> None:
        super().__init__(dims, inputs, outputs, size, is_complex)
        self.output_padding = size % 2

    def forward(self, fields: Tensor, grid: Sequence[int], kernel: Tensor | None = None) -> Tensor:
        fields, padding = (_wrap(fields, 1), 3) if self.periodic else (fields, 1)
        fine = self.convolve(
            _TRANSPOSED[self.dims], fields, kernel, None, 2, padding, self.output_padding
        )
        return crop(fine, grid)


class Pointwise(Convolution):
    """Mixes channels, and leaves them last in memory, where convolutions run fastest."""

    channels_last = True

    def __init__(
        self, dims: int, inputs: int, outputs: int, *, bias: bool = True, is_complex: bool = False
    ) -> None:
        super().__init__(dims, inputs, outputs, 1, bias=bias, is_complex=is_complex)

    def forward(self, fields: Tensor, kernel: Tensor | None = None) -> Tensor:
        if not self.channels_last:
            return super().forward(fields, kernel)
        matrix = (self.kernel() if kernel is None else kernel).flatten(1)
        return functional.linear(fields.movedim(1, -1), matrix, self.bias).movedim(-1, 1)


class Readout(Pointwise):
    """The last layer. It stays in full precision, as its rounding is the output's."""

    def forward(self, fields: Tensor, kernel: Tensor | None = None) -> Tensor:
        with torch.autocast(fields.device.type, enabled=False):
            return super().forward(fields.to(self.weight.dtype), kernel)


def interleaved(fields: Tensor) -> Tensor:
    """From all real parts and then all imaginary ones, to the order that a complex bank takes."""
    return fields.unflatten(1, (2, -1)).transpose(1, 2).flatten(1, 2)


def separated(fields: Tensor) -> Tensor:
    """The inverse of `interleaved`."""
    return fields.unflatten(1, (-1, 2)).transpose(1, 2).flatten(1, 2)


def crop(fields: Tensor, grid: Sequence[int]) -> Tensor:
    return fields if fields.shape[2:] == tuple(grid) else fields[:, :, *map(slice, grid)]


def pad_to_multiple(fields: Tensor, multiple: int) -> Tensor:
    """Append zeros to each axis of the grid."""
    sides = [side for size in fields.shape[:1:-1] for side in (0, -size % multiple)]
    return functional.pad(fields, sides) if any(sides) else fields


def average_down(fields: Tensor, periodic: bool = False, size: int = 3) -> Tensor:
    """Average onto the points of a stride-2 restriction whose kernel has this size."""
    dims = fields.ndim - 2
    if size % 2 == 0:
        return _AVERAGE[dims](pad_to_multiple(fields, 2), 2)
    # Replicating the edge first also serves axes shorter than the window.
    padded = functional.pad(fields, [1, 1] * dims, mode="circular" if periodic else "replicate")
    return _AVERAGE[dims](padded, 3, 2)


def make_periodic(network: nn.Module) -> None:
    """Have every convolution see the opposite side of the grid, in place of zeros."""
    for module in network.modules():
        if isinstance(module, _Filter):
            module.periodic = True


def _wrap(fields: Tensor, cells: int) -> Tensor:
    """Periodic padding that keeps the channels last in memory, which torch's own does not."""
    for axis in range(2, fields.ndim):
        ends = fields.narrow(axis, -cells, cells), fields.narrow(axis, 0, cells)
        fields = torch.cat([ends[0], fields, ends[1]], dim=axis)
    return fields
