"""Decodes each compressed block of a large cube once, into a temporary file."""

import os
from collections.abc import Sequence
from contextlib import suppress
from itertools import batched
from tempfile import TemporaryFile
from typing import Any

import numpy as np
from numpy.typing import NDArray

from unhaze.io.gdal import Dataset, open_dataset, to_gdal_window, translate_read_errors
from unhaze.io.readers.mapped_cube import MappedCube
from unhaze.io.spool import report_file_errors
from unhaze.scene.window import Window

MAX_CHUNK_BYTES = 16 * 2**20


class BlockSpool:
    """Replaces GDAL's block cache where the blocks around one window do not fit in memory.

    Args:
        location: The name that GDAL opens.
        dataset: The open dataset at `location`.
    """

    def __init__(self, location: str, dataset: Dataset) -> None:
        self._location = location
        self._band_count = dataset.count
        self._dtype = np.dtype(dataset.dtypes[0])
        self._extent = Window(0, 0, *dataset.shape)
        self._block_shape = dataset.block_shapes[0]
        self._blocks: dict[Window, MappedCube] = {}
        with report_file_errors():
            self._file = TemporaryFile()  # noqa: SIM115 - see close

    def read_bands(self, window: Window, indexes: Sequence[int]) -> NDArray[Any]:
        """Return `window` of the bands at `indexes`, as (len(indexes), height, width).

        Raises:
            InputError: A block cannot be decoded.
            OutputError: The temporary file cannot be written.
        """
        result = np.empty((len(indexes), window.height, window.width), self._dtype)
        for block in self._list_blocks(window):
            if block not in self._blocks:
                self._blocks[block] = self._decode_block(block)
            overlap = block.intersect_with(window)
            target = result[:, *overlap.relative_to(window).slices]
            self._blocks[block].read_into(target, overlap.relative_to(block), indexes)
        return result

    def close(self) -> None:
        """Delete the temporary file."""
        with suppress(OSError):  # closing repeats a failed flush, which has been reported
            self._file.close()

    def _list_blocks(self, window: Window) -> list[Window]:
        height, width = self._block_shape
        rows = range(window.row - window.row % height, window.bottom, height)
        cols = range(window.col - window.col % width, window.right, width)
        blocks = (Window(row, col, height, width) for row in rows for col in cols)
        return [block.intersect_with(self._extent) for block in blocks]

    def _decode_block(self, block: Window) -> MappedCube:
        offset = self._file.seek(0, os.SEEK_END)
        chunk_band_count = max(MAX_CHUNK_BYTES // (block.area * self._dtype.itemsize), 1)
        # A dataset keeps a buffer of all the bands of a block until it is closed.
        with translate_read_errors(), open_dataset(self._location) as dataset:
            for band_numbers in batched(dataset.indexes, chunk_band_count, strict=False):
                samples = dataset.read(band_numbers, window=to_gdal_window(block))
                with report_file_errors():
                    self._file.write(samples.data)
                    self._file.flush()
        shape = (self._band_count, block.height, block.width)
        return MappedCube(self._file, self._dtype, offset, shape)
