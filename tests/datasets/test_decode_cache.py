"""A PNG or JPEG is decoded a number of times that does not depend on its tile count."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from PIL import Image
from rasterio.io import DatasetReader

from tests.imagery import read_raster, run_cli
from unhaze.datasets import decode_cache
from unhaze.datasets.directory import open_directory_dataset
from unhaze.scene.options import ReadOptions
from unhaze.training.recipe import load_recipe


@pytest.fixture
def decoded_row_counts(monkeypatch):
    """For each GDAL read, the rows that a sequential decoder passes if it restarts to seek back."""
    row_counts = []
    next_rows = {}
    read = DatasetReader.read

    def count_rows(dataset, *arguments, window=None, **keywords):
        start = window.row_off if window else 0
        stop = start + window.height if window else dataset.height
        next_row = next_rows.get(dataset, 0)
        row_counts.append(stop - next_row if start >= next_row else stop)
        next_rows[dataset] = stop
        return read(dataset, *arguments, window=window, **keywords)

    monkeypatch.setattr(DatasetReader, "read", count_rows)
    return row_counts


def write_image(path, height, width, band_count=3, seed=0):
    path.parent.mkdir(exist_ok=True)
    values = np.random.default_rng(seed).integers(1, 256, (height, width, band_count), np.uint8)
    if band_count == 4:
        values[..., 3] = 255
        values[100:200, 500:600, 3] = 0
    Image.fromarray(values).save(path)
    return path


def open_dataset(directory):
    return open_directory_dataset(directory, load_recipe("veil").data, ReadOptions())


@pytest.mark.parametrize("suffix", [".png", ".jpg"])
@pytest.mark.parametrize("size", [1024, 2048])
def test_pack_decodes_image_twice(tmp_path, decoded_row_counts, suffix, size):
    path = write_image(tmp_path / f"a{suffix}", size, size)
    result = run_cli("pack", "veil", "--data", path, "-o", tmp_path / "a.pack")
    assert result.status == 0, result.err
    assert sum(decoded_row_counts) == 2 * size  # once for statistics, and once for all tiles


def test_concurrent_shuffled_tile_reads_decode_each_image_once(tmp_path, decoded_row_counts):
    for role in ("hazy", "clear"):
        for index in range(2):
            write_image(tmp_path / role / f"{index}.png", 64, 2048, seed=index)
    dataset = open_dataset(tmp_path)
    decoded_row_counts.clear()
    with ThreadPoolExecutor(4) as pool:
        tiles = list(pool.map(dataset.read_tile, [0, 4, 1, 5, 7, 3, 6, 2]))
    assert len(tiles) == len(dataset.tiles)
    assert decoded_row_counts == [64] * 4


def test_cached_tiles_match_file_after_eviction(tmp_path, monkeypatch):
    monkeypatch.setattr(decode_cache, "MAX_ENTRY_COUNT", 1)
    paths = [write_image(tmp_path / f"{seed}.png", 256, 1024, 4, seed) for seed in range(2)]
    dataset = open_dataset(tmp_path)
    for index in (0, 2, 1, 3):
        col = index % 2 * 512
        rgba = read_raster(paths[index // 2])[..., col : col + 512]
        expected = np.where(rgba[3] > 0, rgba[2::-1] / 255, np.nan)
        np.testing.assert_allclose(dataset.read_tile(index)[0], expected, atol=1e-6)
