"""Windows that are written to a spooled array are read back unchanged."""

import numpy as np
import pytest

from unhaze.errors import OutputError
from unhaze.io.spool import SpooledArray
from unhaze.scene.window import Window


@pytest.mark.parametrize("max_memory_bytes", [0, 2**20])
def test_windows_written_out_of_order_round_trip(max_memory_bytes):
    expected = np.random.default_rng(0).integers(2**16, size=(3, 37, 300), dtype=np.uint16)
    array = SpooledArray(expected.shape, expected.dtype, max_memory_bytes)
    extent = Window(0, 0, 37, 300)
    for window in reversed(list(extent.split_into(16, 200))):
        array.write(window, expected[:, *window.slices])
    for window in extent.split_into(10, 70):
        np.testing.assert_array_equal(array.read(window), expected[:, *window.slices])


def test_missing_temporary_directory_names_remedy(tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path / "missing"))
    with pytest.raises(OutputError, match="set TMPDIR"):
        SpooledArray((1, 8, 8), np.uint8)
