import pytest

from tests.imagery import (
    add_haze,
    generate_rgb_image,
    generate_surface,
    to_digital_numbers,
    write_raster,
)


@pytest.fixture(scope="session")
def clear_directory(tmp_path_factory):
    """Two crops of each of three reflectance scenes, one with nodata, and two RGB images."""
    directory = tmp_path_factory.mktemp("clear")
    for scene_index in range(3):
        for crop_index in range(2):
            surface = generate_surface(40, 48, seed=2 * scene_index + crop_index)
            values = to_digital_numbers(surface)
            values[:, : 4 * crop_index] = 0
            write_raster(directory / f"scene{scene_index}_{crop_index}.tif", values, nodata=0)
    for index in range(2):
        rgb = generate_rgb_image(40, 48, index)
        write_raster(directory / "rgb" / f"town{index}.tif", rgb, None)
    return directory


@pytest.fixture(scope="session")
def pairs_directory(tmp_path_factory):
    """Four pairs in reflectance."""
    directory = tmp_path_factory.mktemp("pairs")
    for index in range(4):
        clear = generate_surface(40, 48, seed=index)
        write_raster(directory / "hazy" / f"{index}.tif", to_digital_numbers(add_haze(clear)))
        write_raster(directory / "clear" / f"{index}.tif", to_digital_numbers(clear))
    return directory
