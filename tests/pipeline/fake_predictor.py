"""A predictor whose result depends on the tiling, and a way to run it."""

import numpy as np

from tests.imagery import BGRN
from unhaze.io.readers.array import open_array_scene
from unhaze.models.base import Correction, OverlapTiling, SingleTilePredictor
from unhaze.pipeline.scene_processor import OutputFlags, SceneProcessor
from unhaze.scene.options import ReadOptions
from unhaze.scene.statistics import compute_scene_statistics


class TileMeanPredictor(SingleTilePredictor):
    """Adds each tile's mean to it, which leaves a step at every border that is not blended."""

    def __init__(self, size, overlap):
        self.tiling = OverlapTiling(size, overlap)
        self.predicted_windows = []

    def predict_tile(self, tile):
        self.predicted_windows.append(tile.window)
        values = tile.get_values()
        return Correction(np.full_like(values, np.nanmean(values)))


def apply_predictor(values, predictor, executor=None):
    """Return the four-band reflectance `values`, corrected by `predictor`."""
    scene = open_array_scene(values, ReadOptions(wavelengths=BGRN, scale=1, level="surface"))
    output = np.empty_like(values)

    def store_result(result):
        output[:, *result.window.slices] = result.raw_values

    processor = SceneProcessor(scene, compute_scene_statistics(scene), predictor, executor=executor)
    processor.process_scene(store_result, OutputFlags())
    return output
