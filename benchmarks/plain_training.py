"""An ordinary training loop for the contenders, its one-cycle schedule fitted into a time."""

import time
from collections.abc import Callable
from pathlib import Path

import torch
from torch import Tensor, nn

from selfcompose.core.metrics import l2_norm
from selfcompose.io.reading import open_data
from selfcompose.operators.data.keys import choose_keys
from selfcompose.operators.data.layout import Reading
from selfcompose.training.optimizers import make_optimizer
from selfcompose.training.settings import Settings

Pairs = tuple[Tensor, Tensor]
OPTIMIZERS = ("soap", "adamw")
_SCHEDULE_POINTS = 2000
_WEIGHT_DECAY = 1e-2


def read_pairs(path: Path) -> Pairs:
    (given,), (target,) = choose_keys(open_data(path), Reading())
    return torch.tensor(given.read()).float()[:, None], torch.tensor(target.read()).float()[:, None]


def peer_optimizer(name: str, model: nn.Module, rate: float) -> torch.optim.Optimizer:
    """`adamw` is what FNO's authors use, and `soap` is the optimiser of our own defaults."""
    if name == "adamw":
        return torch.optim.AdamW(model.parameters(), rate, weight_decay=_WEIGHT_DECAY)
    # SOAP takes no complex weights, so it is given real views of the same memory.
    weights = list(model.parameters())
    views = [nn.Parameter(_as_real(weight.detach())) for weight in weights]

    def share_gradients(*_: object) -> None:
        for view, weight in zip(views, weights, strict=True):
            view.grad = _as_real(weight.grad.resolve_conj())

    settings = Settings(optimizer=name, learning_rate=rate, weight_decay=_WEIGHT_DECAY)
    optimizer = make_optimizer(views, settings)
    optimizer.register_step_pre_hook(share_gradients)
    return optimizer


def _as_real(values: Tensor) -> Tensor:
    return torch.view_as_real(values) if values.is_complex() else values


def train_plainly(
    model: nn.Module,
    optimizer: torch.optim.Optimizer,
    training: Pairs,
    test: Pairs,
    *,
    seconds: float,
    batch: int,
    norm: Callable[[Tensor], Tensor],
    clock: Callable[[], float] = time.perf_counter,
) -> tuple[float, int]:
    """The relative L2 error on `test` at the end, and the steps taken."""
    x, y = training
    x_mean, x_std, y_mean, y_std = x.mean(), x.std(), y.mean(), y.std()

    def predict(inputs: Tensor) -> Tensor:
        return model((inputs - x_mean) / x_std) * y_std + y_mean

    peak = optimizer.param_groups[0]["lr"]
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, peak, _SCHEDULE_POINTS)
    start, steps, batches = clock(), 0, []
    while (done := (clock() - start) / seconds) < 1:
        batches = batches or list(torch.randperm(len(x)).split(batch))
        rows = batches.pop()
        model.zero_grad()
        (norm(predict(x[rows]) - y[rows]) / norm(y[rows])).mean().backward()
        optimizer.step()
        steps += 1
        while schedule.last_epoch < done * (_SCHEDULE_POINTS - 1):
            schedule.step()
    with torch.no_grad():
        prediction = torch.cat([predict(part) for part in test[0].split(8)])
    return (l2_norm(prediction - test[1]) / l2_norm(test[1])).mean().item(), steps
