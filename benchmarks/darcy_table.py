"""The shipped Darcy models on test sets of the paper's size, and the time of a prediction."""

from copy import deepcopy
from functools import partial

import darcy_peers
import numpy as np
import torch
from common import TEST_SEED, dataset, report, timed
from darcy_peers import seconds_to

import selfcompose
from selfcompose.cli.tuning import keep_freed_memory
from selfcompose.core.metrics import banded_h1_norm, l2_norm, relative_errors
from selfcompose.darcy.datasets import multiscale
from selfcompose.io.reading import open_data

SETS = {
    "darcy-smooth": (211, 100, 1),
    "darcy-rough": (256, 112, 1),
    "darcy-multiscale": (256, 100, 2),
}


def percent(prediction: torch.Tensor, truth: torch.Tensor) -> dict[str, float]:
    norms = {"l2": l2_norm, "their_h1": banded_h1_norm}
    pair = prediction[:, None], truth[:, None]
    return {name: 100 * relative_errors(*pair, norm).mean().item() for name, norm in norms.items()}


def untrained(model: selfcompose.Operator) -> selfcompose.Operator:
    copy = deepcopy(model)
    copy.network(copy.depth).forget()
    return copy


if __name__ == "__main__":
    torch.set_grad_enabled(False)
    keep_freed_memory()
    for name, (resolution, samples, side) in SETS.items():
        data, model = (
            open_data(dataset(name, resolution, samples, TEST_SEED)),
            selfcompose.load(name),
        )
        a, u = data.get("coeff").read(), torch.tensor(data.get("sol").read()).double()
        rows = {"learned": model, "untrained": untrained(model)}
        found = {
            key: percent(torch.tensor(selfcompose.predict(m, a)), u) for key, m in rows.items()
        }
        by_depth = [
            percent(torch.cat(us), u[:16])["l2"]
            for us in zip(*(model.iterates(part) for part in np.split(a[:16], 8)), strict=True)
        ]
        plain = percent(selfcompose.solve(a, side**2).solution, u)
        parameters = sum(weight.numel() for weight in model.parameters())
        report(set=name, **found, plain=plain, l2_by_depth=by_depth, parameters=parameters)
    general, one = selfcompose.build("mgno-self", (256, 256), levels=6), torch.tensor(a[:1])
    ours = timed(partial(model, one), 5)[0]
    fine = multiscale(np.random.default_rng([TEST_SEED, 0]), 1021)
    truth = selfcompose.solve(fine, tolerance=1e-9).solution[1:-1, 1:-1].flatten()
    tolerance = found["learned"]["l2"] / 100
    peers = (darcy_peers.amg, partial(darcy_peers.amg, aggregation=True))
    report(
        prediction_seconds=ours,
        speedup_over_mgno_self=timed(partial(general, one[None], depth=5), 5)[0] / ours,
        speedup_over_pyamg=min(seconds_to(tolerance, peer, fine, truth, 60) for peer in peers)
        / ours,
        speedup_over_solve=timed(partial(selfcompose.solve, fine, tolerance=tolerance), 3)[0]
        / ours,
    )
