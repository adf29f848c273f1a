"""How near an image is to the truth."""

import numpy as np
from scipy.ndimage import gaussian_filter

from selfcompose.io.arrays import Values

_WINDOW, _RADIUS = 1.5, 5


def quality(image: Values, truth: Values, background: float) -> dict[str, float]:
    """The peak of PSNR and SSIM is the truth's range. RMSE is in m/s."""
    image, truth = image.astype(float), truth.astype(float)
    squares, tissue, peak = (image - truth) ** 2, truth != background, np.ptp(truth)
    return {
        "psnr": float(10 * np.log10(peak**2 / squares.mean())),
        "ssim": _structural_similarity(image, truth, peak),
        "rmse": float(np.sqrt(squares.mean())),
        "rmse_in_tissue": float(np.sqrt(squares[tissue].mean())),
    }


def _structural_similarity(x: Values, y: Values, peak: float) -> float:
    """As Wang and others (2004) define it, with a Gaussian window."""

    def local(values: Values) -> Values:
        return np.asarray(gaussian_filter(values, _WINDOW, radius=_RADIUS))[
            _RADIUS:-_RADIUS, _RADIUS:-_RADIUS
        ]

    mean_x, mean_y, first, second = local(x), local(y), (0.01 * peak) ** 2, (0.03 * peak) ** 2
    level = (2 * mean_x * mean_y + first) / (mean_x**2 + mean_y**2 + first)
    covariance = local(x * y) - mean_x * mean_y
    variances = local(x**2 + y**2) - mean_x**2 - mean_y**2
    return float(np.mean(level * (2 * covariance + second) / (variances + second)))
