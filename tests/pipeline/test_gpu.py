"""The shipped weights on a real GPU, with the CPU as the oracle."""

import numpy as np
import pytest
import torch

from tests.imagery import add_haze, generate_surface
from unhaze import dehaze
from unhaze.models.registry import METHODS
from unhaze.spectral.wavelengths import RGB_NM

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")

TF32_ERROR = 2e-4  # cuDNN rounds the inputs of a float32 convolution to ten bits


@pytest.fixture(scope="module")
def hazy_image():
    values = add_haze(generate_surface(300, 620, RGB_NM), RGB_NM)
    values[:, :90, :70] = np.nan
    return values


@pytest.mark.parametrize("method", [spec.name for spec in METHODS if spec.is_trainable])
def test_gpu_result_matches_cpu_result(method, hazy_image):
    expected = dehaze(hazy_image, method=method, wavelengths=RGB_NM, device="cpu")
    result = dehaze(hazy_image, method=method, wavelengths=RGB_NM, device="cuda")
    np.testing.assert_allclose(result, expected, atol=TF32_ERROR)


def test_gpu_result_is_independent_of_tile_size(hazy_image):
    expected = dehaze(hazy_image, wavelengths=RGB_NM, device="cuda")
    tiled = dehaze(hazy_image, wavelengths=RGB_NM, device="cuda", tile=64)
    np.testing.assert_allclose(tiled, expected, atol=TF32_ERROR)
