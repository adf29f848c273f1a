"""The defaults against neuraloperator's FNO, on neuraloperator's own 16 x 16 Darcy files."""

import argparse
from pathlib import Path

import torch
from common import isolated, report
from plain_training import OPTIMIZERS, peer_optimizer, read_pairs, train_plainly

import selfcompose
from selfcompose.cli.tuning import keep_freed_memory
from selfcompose.core.metrics import h1_norm, l2_norm

# Modes, width, peak learning rate, batch size and loss.
CANDIDATES = [
    (8, 24, 1e-2, 32, h1_norm),
    (16, 32, 1e-2, 32, h1_norm),
    (12, 16, 2e-2, 32, h1_norm),
    (12, 24, 5e-3, 16, h1_norm),
    (12, 24, 1e-2, 32, l2_norm),
]


def fno(candidate: tuple, method: str, training: Path, test: Path | None, seconds: float) -> float:
    """Without `test`, the error is on 100 samples held out of the training file."""
    from neuralop.models import FNO

    modes, width, rate, batch, norm = candidate
    torch.manual_seed(0)
    keep_freed_memory()
    model = FNO((modes, modes), in_channels=1, out_channels=1, hidden_channels=width)
    optimizer = peer_optimizer(method, model, rate)
    x, y = read_pairs(training)
    pairs = ((x, y), read_pairs(test)) if test else ((x[100:], y[100:]), (x[:100], y[:100]))
    return train_plainly(model, optimizer, *pairs, seconds=seconds, batch=batch, norm=norm)[0]


def ours(training: Path, test: Path, seconds: float) -> float:
    keep_freed_memory()
    return selfcompose.fit("unet-self", training, test=test, minutes=seconds / 60).test.relative_l2


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="holds darcy_train_16.pt and darcy_test_16.pt")
    parser.add_argument("--optimizer", choices=OPTIMIZERS, default="soap", help="FNO's")
    arguments = parser.parse_args()
    folder, method = arguments.folder, arguments.optimizer
    training, test = folder / "darcy_train_16.pt", folder / "darcy_test_16.pt"
    trials = {c: isolated(fno, c, method, training, None, 15) for c in CANDIDATES}
    best = min(trials, key=trials.__getitem__)
    report(fno_validation_errors=list(trials.values()), chosen=best[:4])
    for seconds in (15, 60):
        report(
            seconds=seconds,
            fno=isolated(fno, best, method, training, test, seconds),
            selfcompose=isolated(ours, training, test, seconds),
        )
