import io
import logging
import os
import sys
from unittest import mock

import numpy as np
import pytest
import rasterio

from tests.imagery import (
    add_haze,
    generate_surface,
    read_raster,
    run_cli,
    to_digital_numbers,
    write_raster,
)
from tests.io.products.product_fixtures import write_landsat_product
from tests.io.rasters import (
    BGRN,
    copy_scene,
    generate_raw_values,
    inspect_scene,
    list_file_names,
    read_pixels,
    save_raster,
)

LATIN1_STEM = os.fsdecode("café".encode("latin-1")) if sys.platform == "linux" else ""
FAST_METHOD = ("--method", "dark-channel")

needs_byte_names = pytest.mark.skipif(not LATIN1_STEM, reason="needs file names that are bytes")


@pytest.fixture(autouse=True)
def _disable_log_capture(monkeypatch):
    """pytest-xdist can't send a report whose captured log has surrogates."""
    monkeypatch.setattr(logging.getLogger("unhaze"), "propagate", False)


@needs_byte_names
def test_batch_dehazes_a_latin1_file_name(tmp_path):
    source = write_raster(
        tmp_path / "in" / "plain.tif", to_digital_numbers(add_haze(generate_surface()))
    )
    source.with_stem(LATIN1_STEM).write_bytes(source.read_bytes())
    result = run_cli("run", source.parent, "-o", tmp_path / "out", *FAST_METHOD)
    assert result.status == 0
    assert r"caf\xe9.tif" in result.err
    assert list_file_names(tmp_path / "out") == ["café.tif", "plain.tif"]
    outputs = [read_raster(path) for path in (tmp_path / "out").iterdir()]
    np.testing.assert_array_equal(*outputs)


@needs_byte_names
def test_latin1_paths_keep_their_sidecars_and_products(tmp_path):
    source = save_raster(tmp_path / "plain.tif", generate_raw_values(), descriptions=BGRN)
    (tmp_path / "in").mkdir()
    copy_scene(source, tmp_path / "in" / "cube.img")
    for path in list((tmp_path / "in").iterdir()):
        path.rename(path.with_name(path.name.replace("cube", LATIN1_STEM)))
    expected = read_pixels(write_landsat_product(tmp_path / "in" / "product")).raw_values
    directory = (tmp_path / "in").rename(tmp_path / LATIN1_STEM)
    np.testing.assert_array_equal(
        read_pixels(directory / f"{LATIN1_STEM}.img").raw_values, generate_raw_values()
    )
    np.testing.assert_array_equal(read_pixels(directory / "product").raw_values, expected)


@needs_byte_names
@pytest.mark.parametrize("name", ["b.tif", "b.img"])
def test_output_directory_may_be_latin1(tmp_path, name):
    source = save_raster(tmp_path / "a.tif", generate_raw_values(), descriptions=BGRN)
    (tmp_path / LATIN1_STEM).mkdir()
    for overwrite in (False, True):
        output = copy_scene(source, tmp_path / LATIN1_STEM / name, overwrite=overwrite)
    np.testing.assert_array_equal(read_pixels(output).raw_values, generate_raw_values())


@needs_byte_names
def test_latin1_input_is_never_replaced(tmp_path):
    write_raster(tmp_path / "in" / "a.tif", to_digital_numbers(generate_surface()))
    source = (tmp_path / "in").rename(tmp_path / LATIN1_STEM) / "a.tif"
    result = run_cli("run", source, "-o", source, "--overwrite", *FAST_METHOD)
    assert result.status == 1
    assert "never replaced" in result.err


@needs_byte_names
def test_latin1_output_path_fails_with_one_line(tmp_path):
    source = write_raster(tmp_path / "a.tif", to_digital_numbers(generate_surface()))
    result = run_cli("run", source, "-o", source.with_stem(LATIN1_STEM), *FAST_METHOD)
    assert (result.status, result.err.count("\n")) == (1, 1)
    assert "not UTF-8" in result.err


def test_latin1_band_name_is_decoded(tmp_path):
    source = save_raster(
        tmp_path / "a.tif", generate_raw_values(5), descriptions=(*BGRN, "temp@rature")
    )
    source.write_bytes(source.read_bytes().replace(b"temp@rature", b"temp\xe9rature"))
    expected = (*BGRN, "température")
    assert tuple(band.name for band in inspect_scene(source).bands) == expected
    with rasterio.open(copy_scene(source, tmp_path / "b.tif")) as output:
        assert output.descriptions == expected


@pytest.mark.skipif(os.name != "posix", reason="needs control characters in file names")
def test_control_characters_are_escaped(tmp_path):
    name = "a\x1b[2J\x9b\x07\r"
    source = save_raster(
        tmp_path / "a.tif", generate_raw_values(5), descriptions=(*BGRN, "b\x9b2J")
    )
    source = source.rename(source.with_stem(name.replace("\r", "")))
    for arguments in (
        ["info", source],
        ["info", tmp_path / name],
        ["info", source, name],
        ["run", source, "-o", f"{tmp_path / 'out'}/", *FAST_METHOD],
    ):
        result = run_cli(*arguments)
        text = result.out + result.err
        assert r"a\x1b[2J" in text
        assert text.replace("\n", "").isprintable()


@pytest.mark.parametrize("encoding", ["cp1251", "ascii"])
def test_info_prints_in_any_encoding(tmp_path, encoding):
    source = save_raster(tmp_path / "霾.tif", generate_raw_values(5), descriptions=(*BGRN, "霾"))

    class EncodedStream(io.TextIOWrapper):
        def __init__(self):
            super().__init__(io.BytesIO(), encoding, write_through=True)

        def getvalue(self):
            return self.buffer.getvalue().decode(encoding)

    with mock.patch("tests.imagery.io", StringIO=EncodedStream):
        result = run_cli("info", source)
    assert result.status == 0
    assert result.out.count(r"\u973e") == 2
