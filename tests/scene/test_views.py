import numpy as np
import pytest

from tests.imagery import generate_surface, to_digital_numbers, write_raster
from unhaze.io.open_scene import open_scene
from unhaze.scene.views import CroppedScene, crop_center
from unhaze.scene.window import Window


@pytest.fixture
def scene(tmp_path):
    """A 96 × 112 px scene whose top 10 rows and left 21 columns are nodata."""
    values = to_digital_numbers(generate_surface())
    values[:, :10] = values[:, :, :21] = 0
    with open_scene(write_raster(tmp_path / "a.tif", values, nodata=0)) as opened:
        yield opened


def test_crop_forwards_data_window_in_its_own_coordinates(scene):
    assert CroppedScene(scene, Window(4, 30, 20, 40)).data_window == Window(6, 0, 14, 40)
    assert CroppedScene(scene, Window(0, 0, 8, 8)).data_window.area == 0


def test_center_crop_is_limited_to_scene_extent(scene):
    crop = crop_center(scene, 100)
    expected = scene.read(Window(0, 6, 96, 100)).raw_values
    np.testing.assert_array_equal(crop.read(crop.extent).raw_values, expected)
