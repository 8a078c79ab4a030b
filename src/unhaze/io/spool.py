"""Random access to decoded pixels, with memory bounded by the window that is accessed."""

import weakref
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from tempfile import SpooledTemporaryFile
from typing import IO, Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from unhaze.errors import OutputError
from unhaze.scene.window import Window

BUFFER_BYTES = 1024  # with the default, each row of a narrow window would read 128 KiB


class SpooledArray:
    """A (bands, height, width) array in an anonymous temporary file. Not thread-safe.

    The file is not memory-mapped: mapped pages count as resident memory, and a full disk would
    raise SIGBUS instead of an error.

    Args:
        shape: (bands, height, width).
        dtype: The sample type.
        max_memory_bytes: An array of at most this size stays in memory.
    """

    def __init__(
        self, shape: tuple[int, int, int], dtype: DTypeLike, max_memory_bytes: int = 0
    ) -> None:
        self._band_count, _, self._width = shape
        self._dtype = np.dtype(dtype)
        self._file = SpooledTemporaryFile(buffering=BUFFER_BYTES)  # noqa: SIM115 - see finalize
        self.close = weakref.finalize(self, _discard_file, self._file)
        if np.prod(shape) * self._dtype.itemsize > max_memory_bytes:
            with report_file_errors():
                self._file.rollover()

    def write(self, window: Window, values: NDArray[Any]) -> None:
        """Store `values`, which is (bands, window.height, window.width).

        Raises:
            OutputError: The temporary file cannot be written.
        """
        with report_file_errors():
            for row in range(window.height):
                self._seek_pixel(window.row + row, window.col)
                self._file.write(values[:, row].T.astype(self._dtype, order="C").data)
            self._file.flush()

    def read(self, window: Window) -> NDArray[Any]:
        """Return every band of `window`. Unwritten samples are zero."""
        values = np.zeros((window.height, window.width, self._band_count), self._dtype)
        for row, line in enumerate(values, window.row):
            self._seek_pixel(row, window.col)
            self._file.readinto(line.data)
        return np.ascontiguousarray(values.transpose(2, 0, 1))

    def _seek_pixel(self, row: int, col: int) -> None:
        self._file.seek((row * self._width + col) * self._band_count * self._dtype.itemsize)


def _discard_file(file: IO[bytes]) -> None:
    with suppress(OSError):  # closing repeats a failed flush, which `write` has reported
        file.close()


@contextmanager
def report_file_errors() -> Iterator[None]:
    """Convert an `OSError` on a temporary file of pixels to an `OutputError`."""
    try:
        yield
    except OSError as error:
        raise OutputError(
            f"can't write a temporary file of decoded pixels ({error.strerror}); set TMPDIR to a"
            " writable directory with free space"
        ) from error
