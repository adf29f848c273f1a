"""A Darcy model on grids of twice and half its resolution, with no option.

The floor is the error of an exact solve from the coefficient as it is known on that grid.
"""

import argparse

import numpy as np
import torch
from common import dataset, report

import selfcompose
from selfcompose.core.metrics import relative_errors
from selfcompose.io.reading import open_data

SAMPLES, SEED = 40, 2


def floor(coefficient: np.ndarray, truth: np.ndarray, stride: int) -> float:
    """Each fine node takes the value of the nearest known one, or the mean of those that tie."""
    size = stride * (coefficient.shape[1] - 1) + 1
    below, above = (np.floor(np.arange(size) / stride + 0.5 + e).astype(int) for e in (-1e-9, 1e-9))
    for axis in (1, 2):
        coefficient = (coefficient.take(below, axis) + coefficient.take(above, axis)) / 2
    solved = selfcompose.solve(coefficient, dims=2, mean="arithmetic").solution[
        :, ::stride, ::stride
    ]
    return relative_errors(torch.as_tensor(solved), torch.tensor(truth)).mean().item()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", help="trained on darcy-smooth at an odd resolution")
    model = selfcompose.load(parser.parse_args().run)
    data = open_data(dataset("darcy-smooth", 2 * model.layout.grid[0] - 1, SAMPLES, SEED))
    for stride in (1, 2, 4):
        pair = [data.get(key).read()[:, ::stride, ::stride] for key in ("coeff", "sol")]
        error = selfcompose.evaluate(model, tuple(pair)).relative_l2
        report(side=pair[0].shape[1], error=error, floor=floor(*pair, 2 * stride))
