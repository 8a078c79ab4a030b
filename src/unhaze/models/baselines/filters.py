"""Neighborhood filters of (height, width) arrays, which ignore NaN samples."""

import numpy as np

from unhaze.common.arrays import Float32Array
from unhaze.common.jit import kernel


@kernel
def compute_local_mean(values: Float32Array, size: int) -> Float32Array:
    """Return the mean of the finite samples in each window of odd `size`, or NaN if it has none."""
    height, width = values.shape
    radius = size // 2
    means = np.empty((height, width), np.float32)
    # Running sums of each column over the window's rows, zero-padded at both ends.
    padded_sums = np.zeros(width + size)
    padded_counts = np.zeros(width + size, np.float32)
    column_sums = padded_sums[radius + 1 :]
    column_counts = padded_counts[radius + 1 :]
    for y in range(-radius, height):
        # Add the row that enters the window, and subtract the row that leaves it.
        for row, sign in ((y + radius, np.float32(1)), (y - radius - 1, np.float32(-1))):
            if 0 <= row < height:
                row_values = values[row]
                for x in range(width):
                    is_valid = abs(row_values[x]) < np.float32(np.inf)
                    column_sums[x] += sign * row_values[x] if is_valid else np.float32(0)
                    column_counts[x] += sign if is_valid else np.float32(0)
        if y >= 0:
            window_sum = padded_sums[:size].sum()
            count = padded_counts[:size].sum()
            entering_sums = padded_sums[size:]
            entering_counts = padded_counts[size:]
            row_means = means[y]
            for x in range(width):
                window_sum += entering_sums[x] - padded_sums[x]
                count += entering_counts[x] - padded_counts[x]
                row_means[x] = np.float32(window_sum) / count if count else np.float32(np.nan)
    return means


def compute_local_minimum(values: Float32Array, size: int) -> Float32Array:
    """Return the minimum in each window of odd `size`, or NaN where the center sample is NaN."""
    minimum = np.pad(values, size // 2, constant_values=np.nan)
    current_size = 1
    while current_size < size:  # each iteration at most doubles the window size
        shift = min(current_size, size - current_size)
        minimum = np.fmin(minimum[:-shift], minimum[shift:])
        minimum = np.fmin(minimum[:, :-shift], minimum[:, shift:])
        current_size += shift
    return np.where(np.isnan(values), values, minimum)


def apply_guided_filter(
    guide: Float32Array, values: Float32Array, size: int, epsilon: float
) -> Float32Array:
    """Smooth `values` but preserve the edges of `guide` (He, Sun and Tang 2013, Eq. 5 to 8).

    Args:
        guide: The guidance image.
        values: The image to filter, which is NaN exactly where `guide` is.
        size: The odd window size, in px.
        epsilon: The regularization, in squared units of `guide`.

    Returns:
        The filtered image, which is NaN where `guide` is.
    """
    guide_mean = compute_local_mean(guide, size)
    values_mean = compute_local_mean(values, size)
    covariance = compute_local_mean(guide * values, size) - guide_mean * values_mean
    variance = compute_local_mean(guide * guide, size) - guide_mean**2
    slope = (covariance / (variance + epsilon)).astype(np.float32, copy=False)
    slope[np.isnan(guide)] = np.nan
    intercept = values_mean - slope * guide_mean
    return compute_local_mean(slope, size) * guide + compute_local_mean(intercept, size)
