from typing import get_args

import numpy as np
import pytest
import pywt
import torch

from unhaze.nn.wavelets import Wavelet, compute_approximation, dwt, idwt

pytestmark = [
    pytest.mark.parametrize("wavelet", get_args(Wavelet)),
    pytest.mark.filterwarnings("ignore:Level value of . is too high"),
]
SIZES_AND_LEVELS = [((32, 48), 1), ((65, 67), 2), ((21, 8), 3), ((1, 3), 2)]


def generate_images(size):
    return torch.rand(2, 3, *size, generator=torch.Generator().manual_seed(0))


@pytest.mark.parametrize(("size", "levels"), SIZES_AND_LEVELS)
def test_coefficients_match_pywavelets(wavelet, size, levels):
    images = generate_images(size)
    coefficients = pywt.wavedec2(images.double().numpy(), wavelet, "symmetric", levels)
    expected_approximation, *expected_details = coefficients
    pyramid = dwt(images, wavelet, levels)
    np.testing.assert_allclose(pyramid.approximation, expected_approximation, atol=1e-5)
    low_frequencies = compute_approximation(images, wavelet, levels)
    np.testing.assert_allclose(low_frequencies, expected_approximation, atol=1e-5)
    for actual, expected in zip(pyramid.details, expected_details, strict=True):
        np.testing.assert_allclose(actual, np.stack(expected, axis=2), atol=1e-5)


@pytest.mark.parametrize(("size", "levels"), SIZES_AND_LEVELS)
def test_inverse_transform_reconstructs_input(wavelet, size, levels):
    images = generate_images(size)
    reconstructed = idwt(dwt(images, wavelet, levels), size, wavelet)
    assert (reconstructed - images).abs().max() < 1e-5


def test_gradients_match_finite_differences(wavelet):
    def amplify_details(images):
        low_frequencies, details = dwt(images, wavelet, 2)
        amplified_details = [2 * level_details for level_details in details]
        return idwt((low_frequencies, amplified_details), (5, 6), wavelet)

    images = generate_images((5, 6))[:1, :1].double().requires_grad_()
    assert torch.autograd.gradcheck(amplify_details, images, fast_mode=True)
