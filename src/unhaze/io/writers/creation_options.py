"""Validates creation options on one pixel, because GDAL only logs an unknown option."""

import logging
from logging.handlers import BufferingHandler
from pathlib import Path
from tempfile import TemporaryDirectory

import rasterio.shutil

from unhaze.io.gdal import GDAL_ERRORS, create_environment, format_root_cause, open_dataset
from unhaze.io.writers.base import WriteSpec

GDAL_LOGGER = logging.getLogger("rasterio._env")
MAX_LOG_RECORDS = 1000


def find_creation_option_error(spec: WriteSpec, driver: str) -> str | None:
    """Return GDAL's error for `spec.creation_options`, or None if `driver` accepts them."""
    if not spec.creation_options:
        return None
    handler = BufferingHandler(MAX_LOG_RECORDS)
    GDAL_LOGGER.addHandler(handler)
    try:
        _write_one_pixel(spec, driver)
    except GDAL_ERRORS as error:
        return format_root_cause(error)
    finally:
        GDAL_LOGGER.removeHandler(handler)
    for record in handler.buffer:
        message = record.getMessage()
        if record.levelno >= logging.WARNING and "option" in message:
            return message.partition(" in ")[2].rstrip(".")  # after the name of the error class
    return None


def _write_one_pixel(spec: WriteSpec, driver: str) -> None:
    profile = {"height": 1, "width": 1, "count": spec.band_count, "dtype": spec.dtype}
    defaults = {"TILED": "YES", "COMPRESS": "DEFLATE"} if driver == "GTiff" else {}
    options = {**defaults, **spec.creation_options}
    with (
        TemporaryDirectory() as directory,
        create_environment(),
        open_dataset("", "w+", driver="MEM", **profile) as dataset,
    ):
        rasterio.shutil.copy(dataset, Path(directory, "pixel"), driver=driver, **options)
