"""Cubes with hundreds of bands are read and written with bounded memory."""

from contextlib import closing
from unittest import mock

import numpy as np
import pytest
import rasterio
import spectral

from tests.io.rasters import copy_scene, generate_raw_values, save_raster
from unhaze.io.gdal import CACHE_BYTES
from unhaze.io.readers import block_spool, mapped_cube, raster
from unhaze.io.readers.envi import open_envi
from unhaze.pipeline.windows import get_window_size
from unhaze.scene.window import Window

WINDOW = Window(3, 5, 145, 150)
INDEXES = [4, 0, 3]


def assert_windows_match(reader, expected):
    np.testing.assert_array_equal(reader.read(WINDOW), expected[:, *WINDOW.slices])
    actual = reader.read_bands(WINDOW, INDEXES)
    np.testing.assert_array_equal(actual, expected[INDEXES, *WINDOW.slices])


@pytest.mark.parametrize("interleave", ["bsq", "bil", "bip"])
def test_envi_cube_is_mapped_in_chunks(tmp_path, monkeypatch, interleave):
    data = generate_raw_values(5, 150, 160)
    header = tmp_path / "cube.hdr"
    spectral.envi.save_image(str(header), data.transpose(1, 2, 0), interleave=interleave)
    monkeypatch.setattr(mapped_cube, "MAX_MAPPED_BYTES", 100_000)
    with mock.patch.object(mapped_cube, "copy_bands", wraps=mapped_cube.copy_bands) as copy_chunk:
        assert_windows_match(open_envi(tmp_path / "cube.img", header), data)
    assert max(call.args[0].nbytes for call in copy_chunk.call_args_list) <= 100_000


@pytest.mark.parametrize("interleave", ["pixel", "band"])
def test_each_large_block_is_decoded_once(tmp_path, monkeypatch, interleave):
    data = generate_raw_values(5, 150, 160)
    layout = {"tiled": True, "blockxsize": 144, "blockysize": 144, "interleave": interleave}
    path = save_raster(tmp_path / "cube.tif", data, compress="deflate", **layout)
    monkeypatch.setattr(raster, "MAX_PRELOADED_SAMPLES", 0)
    monkeypatch.setattr(raster, "MAX_CACHED_BANDS", 4)
    monkeypatch.setattr(block_spool, "MAX_CHUNK_BYTES", 100_000)
    with (
        closing(raster.GdalReader(str(path))) as reader,
        mock.patch.object(block_spool, "open_dataset", wraps=rasterio.open) as open_block,
    ):
        assert_windows_match(reader, data)
    assert open_block.call_count == 4


@pytest.mark.parametrize(
    ("band_count", "compression", "is_cached"),
    [(200, "deflate", True), (200, "none", False), (600, "deflate", False)],
)
def test_cube_is_cached_only_to_save_decoding(tmp_path, band_count, compression, is_cached):
    path = tmp_path / "cube.tif"
    profile = {"height": 600, "width": 600, "count": band_count, "dtype": "uint16"}
    rasterio.open(path, "w", **profile, compress=compression, sparse_ok=True).close()
    with mock.patch.object(raster, "reserve_cache") as reserve_cache:
        raster.GdalReader(str(path)).close()
    assert (reserve_cache.call_args.args[0] > CACHE_BYTES) is is_cached


@pytest.mark.parametrize(("band_count", "block_size"), [(512, 256), (513, 128)])
def test_output_blocks_are_no_larger_than_a_window(tmp_path, band_count, block_size):
    source = save_raster(tmp_path / "a.tif", generate_raw_values(band_count, 2, 3))
    options = {"wavelengths": range(400, 400 + band_count), "level": "radiance"}
    with rasterio.open(copy_scene(source, tmp_path / "b.tif", options)) as output:
        assert output.block_shapes[0] == (block_size, block_size)
    assert block_size <= get_window_size(band_count)
