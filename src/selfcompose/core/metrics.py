"""Norms of batches of fields, shaped (sample, channel, *grid), real or complex.

With `gaps`, NaN stands for a point that has no value, and such points do not count. Without it, NaN
gives NaN, so that a failure is never hidden.
"""

from collections.abc import Callable

import torch
from torch import Tensor

_BANDED_H1_CUTOFF = 20
"""The wavenumber from which the authors' published code gives a mode no extra weight."""


def zero_filled(fields: Tensor) -> Tensor:
    """With zeros in the gaps. An infinity stays."""
    return fields.masked_fill(fields.isnan(), 0)


def l2_norm(fields: Tensor, gaps: bool = False) -> Tensor:
    """The root mean square of each sample."""
    flat = fields.flatten(1)
    if not gaps:
        return torch.linalg.vector_norm(flat, dim=1) / flat.shape[1] ** 0.5
    counts = (~flat.isnan()).sum(dim=1).clamp(min=1).to(flat.real.dtype)
    return torch.linalg.vector_norm(zero_filled(flat), dim=1) / counts.sqrt()


def h1_norm(fields: Tensor, gaps: bool = False) -> Tensor:
    """The H1 norm by finite differences, on square cells and a longest side of length one."""
    cells = max(fields.shape[2:]) - 1
    slopes = [cells * l2_norm(fields.diff(dim=axis), gaps) for axis in range(2, fields.ndim)]
    return torch.stack([l2_norm(fields, gaps), *slopes]).norm(dim=0)


def banded_h1_norm(fields: Tensor, gaps: bool = False) -> Tensor:
    """The "H1" of the paper's Table 1, which counts wavenumbers below 20 only."""
    axes, fields = range(2, fields.ndim), zero_filled(fields) if gaps else fields
    weight = torch.ones(fields.shape[2:], device=fields.device)
    for axis in axes:
        size = fields.shape[axis]
        index = torch.arange(size, device=fields.device)
        wavenumber = torch.minimum(index, size - index)
        wavenumber = wavenumber * (wavenumber < _BANDED_H1_CUTOFF)
        weight = weight + wavenumber.square().view(-1, *[1] * (fields.ndim - 1 - axis))
    return l2_norm(torch.fft.fftn(fields, dim=tuple(axes), norm="ortho") * weight.sqrt())


def relative_errors(
    fields: Tensor, truth: Tensor, norm: Callable[[Tensor], Tensor] = l2_norm
) -> Tensor:
    """Each sample's error, relative to the norm of its truth."""
    return norm(fields - truth) / norm(truth)
