"""The losses that have a name."""

from collections.abc import Callable, Iterable

import torch
from torch import Tensor

from selfcompose.core.metrics import banded_h1_norm, h1_norm, l2_norm
from selfcompose.operators.normalisation import Normalisation

type Norm = Callable[[Tensor, bool], Tensor]

NORMS: dict[str, tuple[Norm, ...]] = {
    # H1 alone hardly sees a smooth error, and L2 alone is slow to teach the detail.
    "h1+l2": (h1_norm, l2_norm),
    "h1": (h1_norm,),
    "banded-h1": (banded_h1_norm,),
    "l2": (l2_norm,),
    "log-l2": (l2_norm,),
    "mse": (),
}
"""Each loss is the mean of the relative errors in these norms, or of their logarithms."""

_LEAST_LOGGED = 1e-5
"""Under a logarithm, errors count down to this, so that an exact answer gives a finite loss."""

_LEAST_SIZE = 0.25
"""A target counts as at least this share of the median target's size.

The error relative to a nearly zero target is huge, and its gradient would drown all others. With
this floor, no sample weighs more than four ordinary ones.
"""


class WeightedErrors:
    """Errors in which each channel counts by its variation, whatever its unit and offset."""

    def __init__(self, normalisation: Normalisation, loss: str, targets: Iterable[Tensor]) -> None:
        """`targets` are some batches of the training set, which show a target's typical size."""
        self.offset, self.variation = normalisation.offset, normalisation.variation
        self.gaps = normalisation.codec.layout.has_gaps
        self.norms, self.is_logarithmic = NORMS.get(loss, ()), loss == "log-l2"
        sizes: dict[Norm, list[Tensor]] = {norm: [] for norm in (*self.norms, l2_norm)}
        for target in targets:
            for norm, found in sizes.items():
                found.append(norm(self._scaled(target), self.gaps))
        self.floors = {norm: _floor(torch.cat(found)) for norm, found in sizes.items()}

    def losses(self, solutions: Iterable[Tensor], target: Tensor) -> list[Tensor]:
        """The batch's mean loss for each solution."""
        sizes = {norm: self._size(norm, target) for norm in self.norms}
        losses = []
        for solution in solutions:
            error = ((solution - target) / self.variation).float()
            terms = [norm(error, self.gaps) / size for norm, size in sizes.items()]
            found = torch.stack(terms or [l2_norm(error, self.gaps).square()])
            losses.append(
                ((found / _LEAST_LOGGED).log1p() if self.is_logarithmic else found).mean()
            )
        return losses

    def relative_l2(self, solutions: Iterable[Tensor], target: Tensor) -> Tensor:
        """The validation error, by (sample, solution)."""
        errors = [l2_norm((u - target) / self.variation, self.gaps) for u in solutions]
        return torch.stack(errors, dim=1) / self._size(l2_norm, target)[:, None]

    def _size(self, norm: Norm, target: Tensor) -> Tensor:
        return norm(self._scaled(target), self.gaps).clamp(min=self.floors[norm])

    def _scaled(self, target: Tensor) -> Tensor:
        return ((target - self.offset) / self.variation).float()


def _floor(sizes: Tensor) -> float:
    return _LEAST_SIZE * sizes[sizes > 0].median().item() if sizes.any() else 1.0
