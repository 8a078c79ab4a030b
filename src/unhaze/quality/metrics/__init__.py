"""Image quality metrics on (bands, height, width) arrays, with NaN for nodata."""

from unhaze.quality.metrics.fade import Fade
from unhaze.quality.metrics.full_reference import (
    band_psnr,
    band_ssim,
    ciede2000,
    ms_ssim,
    psnr,
    sam,
    ssim,
    uqi,
)
from unhaze.quality.metrics.gradient import average_gradient
from unhaze.quality.metrics.niqe import niqe
from unhaze.quality.metrics.perceptual import Inception, Lpips, frechet_distance

__all__ = [
    "Fade",
    "Inception",
    "Lpips",
    "average_gradient",
    "band_psnr",
    "band_ssim",
    "ciede2000",
    "frechet_distance",
    "ms_ssim",
    "niqe",
    "psnr",
    "sam",
    "ssim",
    "uqi",
]
