"""What the shape of an array can say about its axes."""

from selfcompose.io.arrays import Array

MAX_COMPONENTS = 4
"""An axis this short is taken for channels and not for space, unless `dims` says otherwise."""


def may_end_with_samples(array: Array) -> bool:
    """True of shapes like (64, 64, 1000): a square in front of something else."""
    *front, last = array.shape
    if len(front) == 1:
        return False
    return len(front) > 1 and front[0] == front[1] != last > MAX_COMPONENTS and front[0] >= 8
