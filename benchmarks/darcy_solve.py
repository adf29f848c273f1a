"""`solve` against classical solvers at an error of 1e-6, set-up included.

Each peer is timed at its first iterate within that error, which it could not know by itself, and
is stopped once it has taken 12 times as long as `solve`.
"""

from collections.abc import Callable
from functools import partial, reduce
from time import perf_counter

import darcy_peers
import numpy as np
import torch
from common import TEST_SEED, report, timed
from scipy.fft import idctn
from scipy.ndimage import gaussian_filter
from torch import Tensor

import selfcompose
from selfcompose.cli.tuning import keep_freed_memory
from selfcompose.darcy.datasets import multiscale

TOLERANCE, PATIENCE = 1e-6, 12
FAMILIES = {
    "pyamg": [darcy_peers.amg, partial(darcy_peers.amg, aggregation=True)],
    "sine CG, FFT": [partial(darcy_peers.sine_cg, scaled=scaled) for scaled in (False, True)],
    "sine CG, dense": [partial(darcy_peers.sine_cg, scaled=s, dense=True) for s in (False, True)],
}


def coefficient(kind: str, side: int, dims: int) -> np.ndarray:
    rng, shape = np.random.default_rng(TEST_SEED), (side,) * dims
    if kind == "multiscale":
        plane = multiscale(rng, side)
        return plane if dims == 2 else np.sqrt(plane[:, :, None] * multiscale(rng, side))
    if kind == "channels":
        noise = gaussian_filter(rng.standard_normal(shape), side / 32)
        return np.where(abs(noise) < 0.1 * noise.std(), 1e6, 1.0)
    squares = reduce(np.add.outer, [np.arange(side) ** 2.0] * dims)
    field = idctn(rng.standard_normal(shape) / (np.pi**2 * squares + 20))
    field = (field - field.mean()) / field.std()
    return np.where(field > 0, 12.0, 2.0) if kind == "two-phase" else np.exp(field)


def seconds_to(
    tolerance: float, peer: Callable, a: np.ndarray, truth: Tensor, limit: float
) -> float:
    """Infinite past `limit`. Measuring the error is not counted."""
    spent, start = 0.0, perf_counter()
    for u in peer(a):
        spent += perf_counter() - start
        if torch.dist(u, truth) <= tolerance * truth.norm():
            return spent
        if spent > limit:
            break
        start = perf_counter()
    return np.inf


if __name__ == "__main__":
    keep_freed_memory()
    for side, dims in ((256, 2), (1024, 2), (96, 3)):
        for kind in ("two-phase", "multiscale", "log-normal", "channels"):
            a = coefficient(kind, side, dims)
            exact = selfcompose.solve(a, tolerance=1e-10, dims=dims).solution
            ours, solved = timed(
                partial(selfcompose.solve, a, dims=dims), 1 if kind == "channels" else 3
            )
            error = ((solved.solution - exact).norm() / exact.norm()).item()
            truth, peers = exact[(slice(1, -1),) * dims].flatten(), {}
            families = FAMILIES | ({"SuperLU": [darcy_peers.direct]} if side == 256 else {})
            for name, variants in families.items() if kind != "channels" or side == 256 else ():
                for peer in variants * (3 if side == 256 else 1):
                    limit = min(peers.get(name, np.inf), PATIENCE * ours)
                    peers[name] = min(
                        peers.get(name, np.inf), seconds_to(TOLERANCE, peer, a, truth, limit)
                    )
            ratios = {
                name: time / ours if time < np.inf else f"over {PATIENCE}"
                for name, time in peers.items()
            }
            report(
                side=side,
                dims=dims,
                kind=kind,
                seconds=ours,
                depth=solved.depth,
                error=error,
                speedup=ratios,
            )
    for side in (512, 1024, 2048, 3240):
        a = coefficient("two-phase", side, 2)
        report(side=side, ns_an_unknown=1e9 * timed(partial(selfcompose.solve, a), 2)[0] / side**2)
