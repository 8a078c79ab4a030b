"""Replaces invalid samples with nearby valid ones, for networks that take no validity mask."""

import numpy as np
from scipy.ndimage import distance_transform_edt

from unhaze.common.arrays import BoolArray, Float32Array


def fill_by_reflection(values: Float32Array, invalid_mask: BoolArray) -> Float32Array:
    """Fill each NaN with the reflection of its pixel about the nearest valid pixel.

    Reflection preserves texture. A constant or nearest-neighbor fill has low contrast, which a
    network would interpret as thick haze.

    Args:
        values: (bands, height, width), with NaN at invalid samples.
        invalid_mask: (height, width); true where any band is NaN. One pixel must be valid.

    Returns:
        The filled array, which is `values` itself if every pixel is valid.
    """
    if not invalid_mask.any():
        return values
    nearest_indexes = distance_transform_edt(
        invalid_mask, return_distances=False, return_indices=True
    )
    max_indexes = np.array(invalid_mask.shape)[:, None, None] - 1
    reflected_indexes = 2 * nearest_indexes - np.indices(invalid_mask.shape)
    reflected_indexes = np.clip(reflected_indexes, 0, max_indexes)
    # The reflected pixel may be invalid too.
    source_indexes = nearest_indexes[:, *reflected_indexes]
    return np.where(np.isnan(values), values[:, *source_indexes], values)


def fill_from_nearest(values: Float32Array) -> None:
    """Replace each NaN, in place, with the nearest valid sample of its own band.

    Args:
        values: (bands, height, width). A band with no valid sample stays NaN.
    """
    nearest_indexes = ()
    previous_mask = np.empty(0, bool)
    for plane in values:
        invalid_mask = np.isnan(plane)
        if not invalid_mask.any() or invalid_mask.all():
            continue
        if not np.array_equal(invalid_mask, previous_mask):  # most bands have the same mask
            indexes = distance_transform_edt(
                invalid_mask, return_distances=False, return_indices=True
            )
            nearest_indexes = tuple(indexes[:, invalid_mask])
            previous_mask = invalid_mask
        plane[invalid_mask] = plane[nearest_indexes]
