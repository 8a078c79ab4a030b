"""Transfers the haze of real pairs to other clear images, to reduce overfitting on small sets."""

from torch import Tensor

from unhaze.common.arrays import ceil_div
from unhaze.haze.simulation.random_sampler import BatchRandom
from unhaze.nn.resampling import resize_bilinear

REGRESSION_WINDOW_SIZE = 16  # px
PRIOR_VARIANCE = 0.02**2  # the local variance at which local and global slopes have equal weight
LOG_EXPOSURE_STD = 0.2
LOG_WHITE_BALANCE_STD = 0.07


def transfer_haze(
    hazy: Tensor, clear: Tensor, probability: float, sampler: BatchRandom
) -> tuple[Tensor, Tensor]:
    """Replace the clear image of random pairs with the preceding pair's, under the same haze.

    The replacement gets a random black point, exposure and white balance.

    Args:
        hazy: Display-referred values in 0..1, shape (batch, bands, height, width).
        clear: The co-registered clear images, of the same shape.
        probability: Of modifying each pair.
        sampler: The batch's random sampler.

    Returns:
        The hazy and the clear images, as new tensors.
    """
    log_exposure = sampler.sample_normal(LOG_EXPOSURE_STD)
    log_white_balance = sampler.sample_normal(LOG_WHITE_BALANCE_STD, clear.shape[1])
    gain = (log_exposure + log_white_balance).exp()
    replacement = clear.roll(1, dims=0)
    black_point = sampler.sample_uniform() * replacement.amin(dim=(1, 2, 3), keepdim=True)
    replacement = (gain * (replacement - black_point)).clamp_(0, 1)
    clear_difference = (replacement - clear) * sampler.sample_bernoulli(probability)
    hazy_difference = estimate_transmission(hazy, clear) * clear_difference
    return (hazy + hazy_difference).clamp_(0, 1), clear + clear_difference


def estimate_transmission(hazy: Tensor, clear: Tensor) -> Tensor:
    """Estimate transmission as the local regression slope of `hazy` on `clear`.

    Where `clear` has no texture, the estimate tends to the slope over all pixels and bands.

    Args:
        hazy: Shape (batch, bands, height, width).
        clear: The co-registered clear images, of the same shape.

    Returns:
        Values in 0..1, shape (batch, 1, height, width).
    """
    image_axes = (1, 2, 3)
    x = clear - clear.mean(image_axes, keepdim=True)
    y = hazy - hazy.mean(image_axes, keepdim=True)
    global_covariance = (x * y).mean(image_axes, keepdim=True)
    global_variance = (x * x).mean(image_axes, keepdim=True)
    global_slope = global_covariance / global_variance.clamp_min(1e-6)

    size = clear.shape[-2:]
    grid_shape = [ceil_div(length, REGRESSION_WINDOW_SIZE) for length in size]
    x = _subtract_local_mean(clear, grid_shape)
    y = _subtract_local_mean(hazy, grid_shape)
    covariance = resize_bilinear((x * y).mean(1, keepdim=True), grid_shape)
    variance = resize_bilinear((x * x).mean(1, keepdim=True), grid_shape)
    slope = (covariance + PRIOR_VARIANCE * global_slope) / (variance + PRIOR_VARIANCE)
    return resize_bilinear(slope.clamp(0, 1), size)


def _subtract_local_mean(images: Tensor, grid_shape: list[int]) -> Tensor:
    downsampled = resize_bilinear(images, grid_shape)
    return images - resize_bilinear(downsampled, images.shape[-2:])
