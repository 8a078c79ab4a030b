from unittest import mock

import numpy as np
import pytest

from tests.io.rasters import generate_raw_values
from unhaze.io.readers.array import open_array_scene
from unhaze.scene.kernels import compute_block_statistics
from unhaze.scene.options import ReadOptions
from unhaze.scene.statistics import compute_scene_statistics
from unhaze.spectral.band import Radiometry


def compute_array_statistics(data, wavelengths=(490, 560, 665)):
    return compute_scene_statistics(open_array_scene(data, ReadOptions(wavelengths=wavelengths)))


def generate_reflectance(height, width):
    return generate_raw_values(3, height, width, 0.1, 0.4, "float32")


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize(("height", "width"), [(1, 1), (16, 8), (21, 13)])
def test_block_statistics_match_numpy(height, width):
    values = generate_reflectance(height, width)
    values[values > 0.3] = np.nan
    values[0, :8, :8] = np.nan
    padded = np.pad(values, [(0, 0), (0, -height % 8), (0, -width % 8)], constant_values=np.nan)
    blocks = padded.reshape(3, padded.shape[1] // 8, 8, -1, 8)
    expected = [statistic(blocks, axis=(2, 4)) for statistic in (np.nanmin, np.nanmean, np.nanmax)]
    np.testing.assert_allclose(compute_block_statistics(values, 8), expected, rtol=1e-5)


@pytest.mark.parametrize(("height", "width"), [(8, 8), (136, 264), (8, 776), (520, 392)])
def test_small_scene_samples_every_block_once(height, width):
    data = generate_reflectance(height, width)
    expected = data[0].reshape(height // 8, 8, -1, 8).min(axis=(1, 3))
    assert sorted(compute_array_statistics(data).minimum[0]) == sorted(expected.ravel())


def test_nodata_border_does_not_change_the_statistics():
    data = generate_reflectance(64, 64)
    padded = np.pad(data, [(0, 0), (136, 8), (16, 200)], constant_values=np.nan)
    np.testing.assert_array_equal(
        np.sort(compute_array_statistics(padded).mean), np.sort(compute_array_statistics(data).mean)
    )


def test_sampling_decodes_few_large_file_blocks():
    scene = open_array_scene(np.broadcast_to(generate_reflectance(1, 1), (3, 10980, 10980)))
    scene.block_shape = (1024, 1024)
    with mock.patch.object(scene, "read", wraps=scene.read) as read:
        assert compute_scene_statistics(scene).mean.shape == (3, 2**14)
    chips = [call.args[0] for call in read.call_args_list]
    assert len(set(chips)) == len(chips)
    assert len({(chip.row // 1024, chip.col // 1024) for chip in chips}) == 16


def test_empty_bands_are_dropped():
    data = generate_reflectance(8, 8)
    data[1] = np.nan
    assert compute_array_statistics(data).indexes == (0, 2)
    assert compute_array_statistics(data * np.nan).indexes == ()


@pytest.mark.parametrize(
    ("spectrum", "level"),
    [
        ({490: 0.1, 865: 0.3, 945: 0.1}, Radiometry.TOA),
        ({490: 0.1, 865: 0.3, 945: 0.29}, Radiometry.SURFACE),
        ({490: 0.1, 865: 0.3, 1374: 0.002}, Radiometry.TOA),
        ({490: 0.02, 560: 0.05, 665: 0.03}, Radiometry.SURFACE),
        ({490: 0.12, 560: 0.1, 665: 0.1}, Radiometry.REFLECTANCE),
    ],
)
def test_level_is_inferred_from_the_spectrum(spectrum, level):
    data = np.float32(list(spectrum.values()))[:, None, None] * np.ones((8, 8), np.float32)
    assert compute_array_statistics(data, list(spectrum)).radiometry is level
