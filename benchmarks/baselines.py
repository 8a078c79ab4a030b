"""The I/O that any dehazing tool has to do, as lower bounds on its time."""

from itertools import product
from pathlib import Path

import rasterio
from rasterio.windows import Window

MAX_MULTISPECTRAL_BAND_COUNT = 16
GDAL_CACHE_BYTES = 512 * 2**20
OUTPUT_PROFILE = {
    "driver": "GTiff",
    "tiled": True,
    "blockxsize": 256,
    "blockysize": 256,
    "bigtiff": "if_safer",
    "compress": "deflate",
    "zlevel": 1,
    "num_threads": "all_cpus",
}


def copy_input(source: str, target: str) -> None:
    """Copy a raster, a directory of band files, or a directory of scenes, to tiled GeoTIFF.

    Args:
        source: A file or directory.
        target: A file if it has a suffix; otherwise a directory, with one output per input.
    """
    source_path = Path(source)
    target_path = Path(target)
    input_paths = sorted(source_path.iterdir()) if source_path.is_dir() else [source_path]
    if target_path.suffix:
        _stack_rasters(input_paths, target_path)
        return
    target_path.mkdir()
    for input_path in input_paths:
        _stack_rasters([input_path], target_path / input_path.name)


def transcode_jpeg(source: str, target: str) -> None:
    """Decode the JPEG file `source`, and encode it as `target`."""
    from PIL import Image

    Image.open(source).save(target, quality=95)


def read_rasters(*paths: str) -> None:
    """Decode every block of each raster in `paths`."""
    for path in paths:
        with rasterio.open(path) as dataset:
            for _, window in dataset.block_windows(1):
                dataset.read(window=window)


def _stack_rasters(input_paths: list[Path], output_path: Path) -> None:
    """Copy one multiband raster, or several single-band rasters, window by window."""
    with rasterio.Env(GDAL_CACHEMAX=GDAL_CACHE_BYTES):
        datasets = [rasterio.open(path) for path in input_paths]
        band_count = sum(dataset.count for dataset in datasets)
        height, width = datasets[0].shape
        extent = Window(0, 0, width, height)
        size = 512 if band_count > MAX_MULTISPECTRAL_BAND_COUNT else 2048
        profile = datasets[0].meta | OUTPUT_PROFILE | {"count": band_count}
        with rasterio.open(output_path, "w", **profile) as output:
            for row, column in product(range(0, height, size), range(0, width, size)):
                window = Window(column, row, size, size).intersection(extent)
                for band_offset, dataset in enumerate(datasets):
                    indexes = [band_offset + index for index in dataset.indexes]
                    output.write(dataset.read(window=window), indexes, window)
