from functools import lru_cache
from itertools import product

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.imagery import BGRN, add_haze, generate_surface, to_digital_numbers
from tests.pipeline.fake_predictor import TileMeanPredictor, apply_predictor
from unhaze import dehaze
from unhaze.common.arrays import ceil_div
from unhaze.io.gdal import CACHE_BYTES
from unhaze.io.readers.array import open_array_scene
from unhaze.pipeline import scene_processor, tiling, windows
from unhaze.pipeline.executor import TileExecutor
from unhaze.pipeline.overlap import run_overlapped
from unhaze.scene.metadata import RasterMetadata
from unhaze.scene.options import ReadOptions

SURFACE_OPTIONS = {"wavelengths": BGRN, "scale": 1e-4, "level": "surface"}


@pytest.mark.parametrize("method", ["veil", "dark-channel", "thickness-map"])
def test_halo_tiling_is_independent_of_tile_size(method):
    scene = np.ma.masked_array(to_digital_numbers(add_haze(generate_surface(430, 517))))
    scene.data[:, :, 260:] //= 3
    scene[:, 100:171, 37:205] = np.ma.masked
    expected = dehaze(scene, method=method, tile=1024, **SURFACE_OPTIONS)
    tiled = dehaze(scene, method=method, tile=90, **SURFACE_OPTIONS)
    assert np.abs(expected.astype(int) - scene).max() > 50
    assert np.abs(expected.data.astype(int) - tiled.data).max() <= 1


@given(st.integers(1, 90), st.integers(1, 90), st.integers(8, 40), st.integers(0, 4))
def test_overlap_blend_weights_sum_to_one(height, width, size, overlap):
    values = np.full((4, height, width), 0.25, np.float32)
    np.testing.assert_allclose(
        apply_predictor(values, TileMeanPredictor(size, overlap)), 0.5, rtol=1e-6
    )


def test_overlap_tiles_are_blended_and_independent_of_windows(monkeypatch):
    ramp = np.broadcast_to(np.linspace(0.05, 0.4, 300, dtype=np.float32), (4, 150, 300)).copy()
    single_window_result = apply_predictor(ramp, TileMeanPredictor(64, 24))
    monkeypatch.setattr(windows, "WINDOW_SIZES", ((4, 50),))
    predictor = TileMeanPredictor(64, 24)
    np.testing.assert_array_equal(apply_predictor(ramp, predictor), single_window_result)
    assert len(set(predictor.predicted_windows)) == len(predictor.predicted_windows)
    step_between_tiles = 0.35 * 40 / 300
    assert np.abs(np.diff(single_window_result - ramp)).max() < step_between_tiles / 10
    monkeypatch.setattr(tiling, "MAX_CACHED_TILE_BYTES", 0)
    np.testing.assert_array_equal(
        apply_predictor(ramp, TileMeanPredictor(64, 24)), single_window_result
    )


@pytest.mark.parametrize(("block_shape", "max_decode_ratio"), [((256, 256), 1.05), ((1, 10980), 1)])
def test_window_order_decodes_each_file_block_about_once(block_shape, max_decode_ratio):
    scene = open_array_scene(
        np.broadcast_to(np.uint16(900), (4, 10980, 10980)), ReadOptions(**SURFACE_OPTIONS)
    )
    scene.block_shape, scene.metadata = block_shape, RasterMetadata(files=("scene.tif",))
    decode_block = lru_cache(CACHE_BYTES // (8 * block_shape[0] * block_shape[1]))(
        lambda block_index: None
    )
    output_windows = windows.list_default_windows(scene, 160, use_swaths=True)
    for window in output_windows:
        input_window = window.pad_by(160).intersect_with(scene.extent)
        block_height, block_width = block_shape
        rows = range(input_window.row // block_height, ceil_div(input_window.bottom, block_height))
        columns = range(input_window.col // block_width, ceil_div(input_window.right, block_width))
        for block_index in product(rows, columns):
            decode_block(block_index)
    assert sum(window.area for window in output_windows) == scene.extent.area
    assert decode_block.cache_info().misses <= max_decode_ratio * len(
        list(scene.extent.split_into(*block_shape))
    )


def test_overlap_tiling_preserves_nan():
    values = generate_surface(70, 90)
    values[:, :40, :40] = values[2, 50, 60] = np.nan
    np.testing.assert_array_equal(
        np.isnan(apply_predictor(values, TileMeanPredictor(32, 8))), np.isnan(values)
    )


@pytest.mark.parametrize("stage", ["read", "compute", "write"])
def test_exception_in_any_stage_stops_the_pipeline(stage):
    written_items = []

    def run_stage(name, item):
        if name == stage and item == 3:
            raise KeyError(name)
        return item

    with pytest.raises(KeyError, match=stage):
        run_overlapped(
            range(50),
            lambda item: run_stage("read", item),
            lambda _, item: run_stage("compute", item),
            lambda item: written_items.append(run_stage("write", item)),
            TileExecutor(),
        )
    assert written_items == [0, 1, 2]


@pytest.mark.parametrize("method", ["veil", "dark-channel", "thickness-map"])
def test_halo_band_subset_does_not_change_the_result(method, monkeypatch):
    wavelengths = np.linspace(420, 2300, 60)
    cube = np.pad(
        add_haze(generate_surface(70, 90, wavelengths), wavelengths), ((0, 0), (5, 0), (3, 0))
    )
    options = {"method": method, "wavelengths": wavelengths, "band_axis": 0}
    expected = dehaze(cube, **options)
    monkeypatch.setattr(scene_processor, "MAX_FULL_HALO_BAND_COUNT", 0)
    np.testing.assert_allclose(dehaze(cube, tile=32, **options), expected, atol=1e-5)
