"""The optional rasters that a run can produce besides the dehazed image.

To add one, define an `OutputLayer` here, and map it to its option in the `layer_paths` of
`api.dehaze_file` and of `cli/run.py`. Tiling, Dask, batch names and the record need no change.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from unhaze.common.arrays import Float32Array
from unhaze.models.base import Correction, Layer
from unhaze.pipeline.layers.haze_map import HAZE_MAP_BANDS, build_haze_map
from unhaze.pipeline.layers.quality_classes import (
    QUALITY_COLORS,
    QualityClass,
    classify_pixels,
    compute_invalid_mask,
)
from unhaze.scene.pixels import Pixels
from unhaze.scene.statistics import SceneStatistics
from unhaze.scene.window import Window


@dataclass(frozen=True)
class OutputLayer:
    """A raster on the scene's grid.

    Attributes:
        name: The key of its path in the run's record.
        file_suffix: What follows the output's stem in its file name, in an output directory.
        band_names: The description of each band.
        build_values: Returns one window as (bands, height, width). It must be a module-level
            function, so that the layer is equal to itself after pickling for a Dask worker.
        dtype: The type of its samples.
        color_table: The RGBA color of each value, if the values are classes.
        attributes: CF attributes, for its file's tags and its xarray object.
    """

    name: str
    file_suffix: str
    band_names: tuple[str, ...]
    build_values: Callable[[Pixels, Correction, SceneStatistics], NDArray[Any]]
    dtype: type[np.generic] = np.float32
    color_table: Mapping[int, tuple[int, ...]] = field(default_factory=dict, compare=False)
    attributes: Mapping[str, str | list[int]] = field(default_factory=dict, compare=False)

    @property
    def nodata(self) -> float:
        """NaN, or 0 for an integer type."""
        return np.nan if issubclass(self.dtype, np.floating) else 0

    def create_nodata(self, window: Window) -> NDArray[Any]:
        """Return the values of a `window` that has no valid pixel."""
        shape = len(self.band_names), window.height, window.width
        return np.full(shape, self.nodata, self.dtype)

    def format_tags(self) -> dict[str, str]:
        """Return `attributes` as text, with spaces between the items of a list."""
        return {
            key: value if isinstance(value, str) else " ".join(map(str, value))
            for key, value in self.attributes.items()
        }


def _build_quality(
    _pixels: Pixels, correction: Correction, statistics: SceneStatistics
) -> NDArray[np.uint8]:
    return classify_pixels(correction, statistics)[None]


def _build_uncertainty(
    _pixels: Pixels, correction: Correction, _statistics: SceneStatistics
) -> Float32Array:
    invalid_mask = compute_invalid_mask(correction)
    return np.where(invalid_mask, np.float32(np.nan), correction.layers[Layer.UNCERTAINTY])[None]


HAZE_MAP = OutputLayer("haze_map", "_haze.tif", HAZE_MAP_BANDS, build_haze_map)
QUALITY = OutputLayer(
    "quality",
    "_quality.tif",
    ("quality",),
    _build_quality,
    dtype=np.uint8,
    color_table={quality_class.value: color for quality_class, color in QUALITY_COLORS.items()},
    attributes={
        "flag_values": [quality_class.value for quality_class in QualityClass],
        "flag_meanings": " ".join(quality_class.label for quality_class in QualityClass),
    },
)
UNCERTAINTY = OutputLayer("uncertainty", "_uncertainty.tif", ("uncertainty",), _build_uncertainty)
