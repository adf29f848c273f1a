"""Test error against depth on darcy-rough, for the three ways to train, in equal time."""

import argparse

from common import TEST_SEED, TRAINING_SEED, dataset, report

import selfcompose

WAYS = {
    "one set of weights for every depth": {},
    "a set of weights for each depth": {"every_depth": False},
    "directly at depth 5": {"depths": 5},
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--resolution", type=int, default=64)
    parser.add_argument("--minutes", type=float, default=0.5)
    arguments = parser.parse_args()
    training = dataset("darcy-rough", arguments.resolution, 1064, TRAINING_SEED)
    test = dataset("darcy-rough", arguments.resolution, 112, TEST_SEED)
    for way, settings in WAYS.items():
        model = selfcompose.fit(None, training, minutes=arguments.minutes, **settings).model
        errors = {d: selfcompose.evaluate(model, test, depth=d).relative_l2 for d in model.depths}
        report(way=way, errors=errors)
