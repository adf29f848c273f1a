"""Give the shipped Darcy models their error bounds, from generated samples that they never saw."""

from common import dataset, report

import selfcompose
from selfcompose.io.checkpoint import find_checkpoint
from selfcompose.io.reading import open_data
from selfcompose.operators.calibration import calibrated
from selfcompose.operators.data.layout import Reading
from selfcompose.operators.data.recall import recall_pairs
from selfcompose.paper.published import DARCY_SETS

SAMPLES, SEED = 64, 3

if __name__ == "__main__":
    for name in DARCY_SETS:
        model = selfcompose.load(name)
        data = open_data(dataset(name, model.layout.grid[0], SAMPLES, SEED))
        samples = model.codec.samples(recall_pairs(data, model.layout, Reading()))
        model.calibration = calibrated(model, samples, range(SAMPLES))
        selfcompose.save(model, find_checkpoint(name))
        report(set=name, bounds=model.calibration.scales)
