import json

import pytest

from tests.imagery import generate_surface, run_cli, to_digital_numbers, write_raster
from tests.io.products.product_fixtures import (
    LANDSAT_ID,
    write_landsat_product,
    write_sentinel2_product,
)
from tests.io.rasters import list_file_names


def write_scenes(directory, *names):
    return [
        write_raster(directory / name, to_digital_numbers(generate_surface(32, 32)))
        for name in names
    ]


def run_batch(source, output, *options):
    result = run_cli("run", source, "-o", output, "--method", "dark-channel", "--json", *options)
    assert result.status == 0, result.err
    records = json.loads(result.out)
    assert all("output" in record for record in records)
    ignored = {entry["input"]: entry["reason"] for entry in records[0].get("ignored", [])}
    return result.err, ignored


@pytest.mark.parametrize(
    ("write_product", "product_output"),
    [(write_landsat_product, f"{LANDSAT_ID}.tif"), (write_sentinel2_product, "in.tif")],
)
def test_scenes_beside_one_unpacked_product_are_dehazed(tmp_path, write_product, product_output):
    names = [f"scene{index}.tif" for index in range(5)]
    write_scenes(write_product(tmp_path / "in"), *names)
    messages, _ = run_batch(tmp_path / "in", tmp_path / "out")
    assert list_file_names(tmp_path / "out") == sorted([*names, product_output])
    assert "warning" not in messages


def test_every_skipped_entry_is_reported(tmp_path):
    source = tmp_path / "in"
    write_scenes(source, "a.tif", ".hidden.tif", "nested/b.tif")
    (source / "notes.txt").write_text("text")
    write_scenes(write_landsat_product(source / "product"), "extra.tif")
    expected = {
        str(source / ".hidden.tif"): "hidden",
        str(source / "nested"): "subdirectory",
        str(source / "notes.txt"): "sidecar",
        str(source / "product" / "extra.tif"): "other_scene",
    }
    messages, ignored = run_batch(source, tmp_path / "out")
    assert ignored == expected
    assert all(name in messages for name in expected)
    assert list_file_names(tmp_path / "out") == ["a.tif", "product.tif"]
    quiet_messages, _ = run_batch(source, tmp_path / "quiet", "--quiet")
    assert "nested" in quiet_messages
    assert "notes.txt" not in quiet_messages


def test_product_with_an_output_file_reports_the_other_scenes(tmp_path):
    [extra_path] = write_scenes(write_landsat_product(tmp_path / "in"), "extra.tif")
    messages, ignored = run_batch(tmp_path / "in", tmp_path / "out.tif")
    assert ignored == {str(extra_path): "other_scene"}
    assert "warning: Skipped 1" in messages


@pytest.mark.parametrize("write_product", [write_landsat_product, write_sentinel2_product])
def test_product_alone_reports_nothing(tmp_path, write_product):
    source = write_product(tmp_path / "in")
    (source / "checksums.md5").write_text("text")
    messages, ignored = run_batch(source, tmp_path / "out.tif")
    assert not ignored
    assert "Skipped" not in messages
