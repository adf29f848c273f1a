"""Time and memory of `predict` against the number of points, each in a fresh process."""

import argparse

import numpy as np
from common import WORK, isolated, peak_megabytes, report, timed

import selfcompose
from selfcompose.cli.tuning import keep_freed_memory


def cloud(samples: int, points: int, dims: int) -> dict[str, np.ndarray]:
    rng = np.random.default_rng(0)
    positions = rng.random((samples, points, dims))
    load = np.sin(positions @ rng.uniform(1, 5, (samples, dims, 1)))[..., 0].astype("f4")
    return {"points": positions, "a": load, "u": load**2}


def measure(run: str, points: int, dims: int) -> dict[str, float]:
    keep_freed_memory()
    data, model = cloud(1, points, dims), selfcompose.load(run)
    seconds, _ = timed(lambda: selfcompose.predict(model, data))
    return {"seconds": seconds, "megabytes": peak_megabytes()}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--points", type=int, nargs="+", default=[10**5, 10**6])
    counts = parser.parse_args().points
    for dims in (2, 3):
        # So many points give the largest latent grid. The weights do not matter here.
        run = WORK / f"many-points-{dims}"
        data = cloud(3, 50_000, dims)
        model = selfcompose.fit(
            None, data, run, points="points", epochs=1, depths=5, resume=True
        ).model
        for points in counts:
            found = isolated(measure, str(run), points, dims)
            report(latent=model.layout.region.latent, points=points, **found)
