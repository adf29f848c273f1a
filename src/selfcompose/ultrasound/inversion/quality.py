"""Scores of an image against a known truth."""

import numpy as np
from skimage.metrics import peak_signal_noise_ratio, structural_similarity

from selfcompose.io.arrays import Values


def quality(image: Values, truth: Values, background: float) -> dict[str, float]:
    """PSNR in dB, SSIM, and the RMSE in m/s over the whole image and over the tissue alone.

    The peak of PSNR and SSIM is the truth's range. SSIM has the Gaussian window and the constants
    of Wang, Bovik, Sheikh and Simoncelli (2004). Tissue is where the truth is not `background`.
    """
    image, truth = image.astype(float), truth.astype(float)
    squares, peak = (image - truth) ** 2, np.ptp(truth)
    similarity = structural_similarity(
        truth, image, data_range=peak, gaussian_weights=True, sigma=1.5, use_sample_covariance=False
    )
    return {
        "psnr": float(peak_signal_noise_ratio(truth, image, data_range=peak)),
        "ssim": float(similarity),
        "rmse": float(np.sqrt(squares.mean())),
        "rmse_in_tissue": float(np.sqrt(squares[truth != background].mean())),
    }
