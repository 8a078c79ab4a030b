"""The average gradient, a no-reference metric that haze lowers and noise raises."""

import numpy as np

from unhaze.quality.metrics.statistics import RunningMean, compute_valid_mean
from unhaze.quality.metrics.windows import ImageLike, iterate_windows


def average_gradient(image: ImageLike, data_range: float) -> float:
    """Return the mean of √((dx² + dy²) / 2) over all bands, in units of `data_range` / 255."""
    means = [RunningMean() for _ in range(image.shape[0])]
    for (values,) in iterate_windows(image, overlap=1):
        for mean, band in zip(means, values, strict=True):
            dx = band[:-1, 1:] - band[:-1, :-1]
            dy = band[1:, :-1] - band[:-1, :-1]
            mean.add_values(np.sqrt((dx * dx + dy * dy) / 2))
    return compute_valid_mean([mean.value for mean in means]) * 255 / data_range
