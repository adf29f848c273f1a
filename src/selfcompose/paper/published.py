"""The figures that the paper publishes."""

from typing import NamedTuple

DARCY_SETS = ("darcy-smooth", "darcy-rough", "darcy-multiscale")
"""The columns of Table 1."""
FREQUENCIES = {"300kHz": 300e3, "400kHz": 400e3, "500kHz": 500e3}
"""The columns of Table 2, with their frequencies in hertz."""
TWINS = {"mgno-self": "mgno", "fno-self": "fno"}
"""Each self-composing model of Table 1, and the same network with its own weights in each layer."""
WAVE_MODEL = "adaconv-mg"
"""The AdaConv V-cycle, which the paper's Table 2 calls MgNO-self."""


class DarcyRow(NamedTuple):
    """A row of Table 1."""

    seconds_per_epoch: float
    millions: float
    """Of parameters."""
    errors: tuple[tuple[float, float] | None, ...]
    """For each set, the relative L2 error and the authors' H1 error in per cent, if published."""


TABLE_1 = {
    "dilresnet": DarcyRow(14.9, 1.04, ((4.104, 5.815), (7.347, 12.44), (1.417, 3.528))),
    "unet": DarcyRow(9.1, 17.27, ((2.169, 4.885), (3.519, 5.795), (1.425, 5.012))),
    "uno": DarcyRow(11.4, 16.39, ((0.492, 1.276), (1.023, 3.784), (1.187, 5.380))),
    "mwt": DarcyRow(21.7, 9.80, (None, (1.138, 4.107), (1.021, 7.245))),
    "gt": DarcyRow(38.2, 2.22, ((0.945, 3.365), (1.790, 6.269), (1.052, 8.207))),
    "lsm": DarcyRow(18.2, 4.81, ((0.601, 2.610), (2.658, 4.446), (1.050, 4.226))),
    "fno": DarcyRow(7.4, 2.37, ((0.684, 2.583), (1.613, 7.516), (1.800, 9.619))),
    "fno-self": DarcyRow(7.4, 0.56, ((0.751, 3.102), (1.981, 8.115), (2.064, 11.070))),
    "mgno": DarcyRow(6.6, 0.57, ((0.153, 0.711), (0.339, 1.380), (0.715, 1.756))),
    "mgno-self": DarcyRow(6.7, 0.17, ((0.187, 0.813), (0.371, 1.514), (0.800, 2.871))),
}

TABLE_2 = {
    "unet": ((0.1236, 0.2551), (0.1503, 0.3017), (0.1798, 0.3571)),
    "fno": ((0.0269, 0.0617), (0.0426, 0.1172), (0.0490, 0.1432)),
    "afno": ((0.0165, 0.0293), (0.0242, 0.0464), (0.0276, 0.0639)),
    "bfno": ((0.0113, 0.0519), (0.0148, 0.0840), (0.0209, 0.0838)),
    "adaconv-mg": ((0.0028, 0.0092), (0.0036, 0.0178), (0.0049, 0.0262)),
}
"""At each frequency, the relative root mean square error (RRMSE) and the worst sample's error, as
fractions. The paper calls the last row MgNO-self; it is the AdaConv V-cycle of its section 4."""
