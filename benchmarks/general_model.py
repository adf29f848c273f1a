"""The default model against the authors' MgNO and neuraloperator's FNO, on the three Darcy sets.

Each training has a fresh process and one core, and its budget is processor time.
"""

import argparse
import multiprocessing
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import torch
from common import TEST_SEED, TRAINING_SEED, dataset, report
from plain_training import OPTIMIZERS, Pairs, peer_optimizer, read_pairs, train_plainly

import selfcompose
from selfcompose.cli.tuning import keep_freed_memory
from selfcompose.core.metrics import banded_h1_norm, h1_norm
from selfcompose.operators.layers.convolution import Pointwise
from selfcompose.paper.published import DARCY_SETS

VALIDATION = 64
# Modes, width, peak learning rate and batch size.
FNO_CANDIDATES = [(16, 16, 1e-2, 4), (16, 16, 1e-2, 2), (24, 12, 2e-2, 2), (16, 24, 5e-3, 2)]


def authors(training: Path, test: Path, seconds: float) -> float:
    torch.manual_seed(0)
    Pointwise.channels_last = False
    pairs = read_pairs(training)
    model = selfcompose.build("mgno", pairs[0].shape[2:], levels=6)
    optimizer = torch.optim.Adam(model.parameters(), 5e-4, weight_decay=1e-4)
    recipe = {"seconds": seconds, "batch": 8, "norm": banded_h1_norm, "clock": time.process_time}
    return train_plainly(model, optimizer, pairs, read_pairs(test), **recipe)[0]


def fno(
    candidate: tuple, method: str, log: bool, training: Path, test: Path | None, seconds: float
) -> float:
    """Without `test`, the error is on samples held out of the training file."""
    from neuralop.models import FNO

    torch.manual_seed(0)
    keep_freed_memory()
    modes, width, rate, batch = candidate
    model = FNO((modes, modes), in_channels=1, out_channels=1, hidden_channels=width)
    optimizer = peer_optimizer(method, model, rate)

    def read(path: Path) -> Pairs:
        x, y = read_pairs(path)
        return x.log() if log else x, y

    pairs = read(training)
    split = [[x[rows] for x in pairs] for rows in (slice(VALIDATION, None), slice(VALIDATION))]
    recipe = {"seconds": seconds, "batch": batch, "norm": h1_norm, "clock": time.process_time}
    return train_plainly(model, optimizer, *((pairs, read(test)) if test else split), **recipe)[0]


def ours(training: Path, test: Path, seconds: float) -> list[float]:
    keep_freed_memory()
    model = selfcompose.fit("unet-self", training, minutes=seconds / 60, clock="processor").model
    return [selfcompose.evaluate(model, test, depth=depth).relative_l2 for depth in model.depths]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--resolution", type=int, default=128)
    parser.add_argument("--seconds", type=float, default=90)
    parser.add_argument("--sets", nargs="+", default=DARCY_SETS)
    parser.add_argument("--optimizer", choices=OPTIMIZERS, default="soap", help="FNO's")
    arguments = parser.parse_args()
    method = arguments.optimizer
    files = {
        name: [
            dataset(name, arguments.resolution, samples, seed)
            for samples, seed in ((1000 + VALIDATION, TRAINING_SEED), (112, TEST_SEED))
        ]
        for name in arguments.sets
    }
    spawn, seconds = multiprocessing.get_context("spawn"), arguments.seconds
    with ProcessPoolExecutor(
        torch.get_num_threads(), spawn, torch.set_num_threads, (1,), max_tasks_per_child=1
    ) as pool:
        tuned_on = files[arguments.sets[0]][0]
        trials = {
            c: pool.submit(fno, c, method, False, tuned_on, None, seconds / 4)
            for c in FNO_CANDIDATES
        }
        best = min(trials, key=lambda candidate: trials[candidate].result())
        report(fno_validation_errors=[trial.result() for trial in trials.values()], chosen=best)
        calls = {"ours_by_depth": [ours], "mgno": [authors], "fno": [fno, best, method, False]}
        # The default model takes this coefficient's logarithm by itself, so FNO is given it too.
        extra = {"darcy-multiscale": {"fno_on_log": [fno, best, method, True]}}
        jobs = {
            name: {
                key: pool.submit(*call, *pair, seconds)
                for key, call in (calls | extra.get(name, {})).items()
            }
            for name, pair in files.items()
        }
        for name, futures in jobs.items():
            report(set=name, **{key: future.result() for key, future in futures.items()})
