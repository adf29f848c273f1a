"""The picture of a Darcy solve."""

from pathlib import Path
from typing import Any

from matplotlib.colors import LogNorm
from torch import Tensor

from selfcompose.io.pictures import colours, draw_field, picture

_LOGARITHMIC_CONTRAST = 100
"""Above this, linear colours would show little but the coefficient's greatest values."""


def draw_solution(path: Path, coefficient: Tensor, source: Tensor, solution: Tensor) -> None:
    """Draw one map of each side by side. A constant source is left out."""
    a, f, u = (field.numpy(force=True) for field in (coefficient, source, solution))
    is_wide = a.max() / _LOGARITHMIC_CONTRAST > a.min()
    style: dict[str, Any] = {"norm": LogNorm()} if is_wide else {}
    fields = [("coefficient a", a, style)]
    if f.min() < f.max():
        fields.append(("source f", f, colours(f)))
    fields.append(("solution u", u, colours(u)))
    with picture(path, columns=len(fields), size=(4, 3.3)) as panels:
        for panel, (title, field, style) in zip(panels, fields, strict=True):
            draw_field(panel, field, title, **style)
