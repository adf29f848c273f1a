"""The defaults against the authors' recipe for the same architecture, on darcy-rough."""

import argparse
from pathlib import Path

import torch
from common import TEST_SEED, TRAINING_SEED, dataset, isolated, report
from plain_training import read_pairs, train_plainly

import selfcompose
from selfcompose.core.metrics import banded_h1_norm
from selfcompose.layers.convolution import Pointwise


def authors(training: Path, test: Path, minutes: float) -> tuple[float, int]:
    torch.manual_seed(0)
    Pointwise.channels_last = False
    pairs = read_pairs(training)
    model = selfcompose.build("mgno-self", pairs[0].shape[2:])
    model.depth = 5
    optimizer = torch.optim.Adam(model.parameters(), 5e-4, weight_decay=1e-4)
    return train_plainly(
        model,
        optimizer,
        pairs,
        read_pairs(test),
        seconds=60 * minutes,
        batch=8,
        norm=banded_h1_norm,
    )


def ours(training: Path, test: Path, minutes: float) -> tuple[list[float], int]:
    result = selfcompose.fit(None, training, minutes=minutes)
    scores = [selfcompose.evaluate(result.model, test, depth=d) for d in result.model.depths]
    return [score.relative_l2 for score in scores], result.record.now.step


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("resolution", type=int)
    parser.add_argument("--minutes", type=float, default=10, help="the authors' budget")
    parser.add_argument("--shares", type=float, nargs="+", default=[0.05, 0.25], help="ours")
    arguments = parser.parse_args()
    training = dataset("darcy-rough", arguments.resolution, 1064, TRAINING_SEED)
    test = dataset("darcy-rough", arguments.resolution, 112, TEST_SEED)
    baseline, steps = isolated(authors, training, test, arguments.minutes)
    report(recipe="authors", minutes=arguments.minutes, steps=steps, error=baseline)
    for share in arguments.shares:
        errors, steps = isolated(ours, training, test, share * arguments.minutes)
        report(
            recipe="defaults",
            minutes=share * arguments.minutes,
            steps=steps,
            errors_by_depth=errors,
            share_of_their_error=errors[-1] / baseline,
        )
