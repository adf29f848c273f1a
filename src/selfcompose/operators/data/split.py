"""Which samples are held out for validation."""

import hashlib
from collections import defaultdict
from dataclasses import dataclass

import numpy as np

from selfcompose.core.errors import InputError
from selfcompose.operators.data.samples import Samples


@dataclass(frozen=True)
class Split:
    training: list[int]
    validation: list[int]


def split_by_medium(samples: Samples, share: float, most: int, seed: int) -> Split:
    """Hold out about `share` of the samples, up to `most`.

    Samples with the same medium stay together, so that no medium is both trained and validated on.
    """
    if len(samples) < 2:
        raise InputError(f"{samples.arrays[0]} has one sample; training needs at least two")
    medium = next((i for i, field in enumerate(samples.layout.inputs) if field.on_grid), 0)
    groups = defaultdict(list)
    for start, block in samples.arrays[medium].blocks():
        for row, values in enumerate(block, start):
            groups[hashlib.sha256(np.ascontiguousarray(values).data).digest()].append(row)
    # With one medium throughout, the other inputs are what there is to generalise over.
    members = list(groups.values()) if len(groups) > 1 else [[row] for row in range(len(samples))]
    wanted = max(1, min(round(share * len(samples)), most))
    validation: list[int] = []
    # The last group is never held out, so that something is left to train on.
    for index in np.random.default_rng(seed).permutation(len(members))[:-1]:
        if len(validation) < wanted:
            validation += members[index]
    training = sorted(set(range(len(samples))) - set(validation))
    return Split(training, sorted(validation))
