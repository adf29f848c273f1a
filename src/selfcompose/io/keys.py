"""The customary names of arrays, by which they are found when the user names none.

In each list, an earlier name is preferred. Letter case and enclosing groups do not matter.
"""

COEFFICIENT_KEYS = ("coeff", "coefficient", "nu", "a", "x", "input")
"""The coefficient of `solve`. PDEBench calls it `nu`, and neuraloperator calls it `x`."""

SOURCE_KEYS = ("source", "f", "forcing", "rhs")
"""The right-hand side of `solve`, and the second input of `train`."""

SPEED_KEYS = ("speed", "sos", "vel", "velocity", "c", "mat", "slice", "data")
"""A map of the speed of sound."""

FIELD_KEYS = ("field", "x", "u")
"""Wave fields. OpenBreastUS calls them `x`."""

POSITION_KEYS = ("elements", "positions")
"""The coordinates of a scanner's elements."""

INPUT_KEYS = (
    *("coeff", "coefficient"),
    # Since OpenBreastUS calls its fields `x`, the names of its speeds come before that.
    *("speed", "slice", "breast_train", "breast_test"),
    *("nu", "input", "inputs", "a", "x"),
)
"""The first input of `train`."""

TARGET_KEYS = (
    *("sol", "solution", "field", "tensor"),
    *("target", "targets", "output", "outputs", "u", "y"),
)
"""The target of `train`."""

TIME_KEYS = ("t", "time", "times", "tt", "t-coordinate")
"""The times of a trajectory's frames. The last is PDEBench's."""

TIME_STEP_KEYS = ("time_step", "dt")
"""The time between frames. `generate` writes the first, which also means that time is second."""

NODE_KEYS = ("nodes", "points", "pts", "vertices", "coords", "coordinates", "pos", "xy", "xyz")
"""The positions of a mesh's nodes."""
