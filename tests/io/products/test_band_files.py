import numpy as np
import pytest

from tests.io.rasters import (
    create_transform,
    generate_raw_values,
    inspect_scene,
    read_physical_values,
    read_pixels,
    save_raster,
    save_without_georeference,
)
from unhaze.errors import InputError


def get_band_names(directory, **options):
    return [band.name for band in inspect_scene(directory, **options).bands]


def test_numbered_bands_are_stacked_in_order_on_the_finest_grid(tmp_path):
    data = generate_raw_values()
    for plane, band in zip(data, ("B02", "B08", "B8A", "B11"), strict=True):
        step = 1 if band < "B1" else 2
        save_raster(
            tmp_path / f"T33_{band}_10m.tif",
            plane[None, ::step, ::step],
            transform=create_transform(10 * step),
        )
    assert get_band_names(tmp_path) == ["B02", "B08", "B8A", "B11"]
    data[2:] = data[2:, ::2, ::2].repeat(2, 1).repeat(2, 2)
    np.testing.assert_allclose(read_physical_values(tmp_path), data / 1e4, rtol=1e-6)


def test_named_bands_keep_their_own_scaling(tmp_path):
    for band, scale in (("nir", 3e-5), ("Red_edge", 2e-5), ("green", 1e-5)):
        save_raster(
            tmp_path / f"field_{band}.tif", generate_raw_values(1), scales=[scale], nodata=7
        )
    actual = [(b.wavelength, b.scale, b.nodata) for b in inspect_scene(tmp_path).bands]
    assert actual == [(560, 1e-5, 7), (715, 2e-5, 7), (842, 3e-5, 7)]


def test_panchromatic_band_does_not_set_the_grid(tmp_path):
    for band in (2, 3, 4, 8, 10):
        save_raster(
            tmp_path / f"LC08_L1TP_B{band}.TIF",
            generate_raw_values(1),
            transform=create_transform(15 if band == 8 else 30),
        )
    assert get_band_names(tmp_path, scale=2e-5) == ["B2", "B3", "B4"]


def test_bands_without_a_crs_must_have_one_grid(tmp_path):
    for band in ("red", "green", "blue"):
        save_without_georeference(tmp_path / f"{band}.png", generate_raw_values(1), "PNG")
    assert read_pixels(tmp_path).raw_values.shape == (3, 12, 18)
    save_without_georeference(tmp_path / "nir.png", generate_raw_values(1, 5, 5), "PNG")
    with pytest.raises(InputError, match="differ in size"):
        inspect_scene(tmp_path)
