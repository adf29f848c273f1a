"""From the arrays that users pass to the tensors that we compute on."""

from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from selfcompose.core.errors import InputError

type Field = Tensor | ArrayLike
"""A torch tensor, a NumPy array, or anything else that `np.asarray` accepts."""


def to_tensor(values: Any, device: torch.device | str = "cpu") -> Tensor:
    """Whole numbers and truth values become floats. Any greater precision is kept.

    A NumPy array may have any strides and either byte order.
    """
    if not isinstance(values, Tensor):
        if np.ma.is_masked(values):
            raise InputError("an array has masked values, but a value is needed at every point")
        array = np.asarray(values)
        if array.dtype.kind not in "biufc":
            raise InputError(f"expected an array of numbers, but got {type(values).__name__}")
        values = torch.from_numpy(np.array(array, array.dtype.newbyteorder("="), order="C"))
    return values.to(device, torch.promote_types(values.dtype, torch.float32))


def widened(values: Tensor) -> Tensor:
    """In double precision, whether real or complex."""
    return values.to(torch.promote_types(values.dtype, torch.float64))
