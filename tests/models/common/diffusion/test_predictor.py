from dataclasses import asdict
from unittest import mock

import numpy as np
import pytest
import torch

from tests.imagery import (
    add_haze,
    compute_rms,
    generate_rgb_image,
    generate_surface,
    to_digital_numbers,
)
from tests.models.common.diffusion.networks import (
    DIFFUSION_METHODS,
    TINY_UNET,
    build_network,
    randomize_zero_parameters,
)
from unhaze import dehaze
from unhaze.errors import InputError, UsageError
from unhaze.models.common.diffusion import predictor
from unhaze.models.common.diffusion.scene_features import compute_block_tensor
from unhaze.models.common.diffusion.tone_curve import create_tone_curve
from unhaze.models.weights import WeightsMetadata, save_weights
from unhaze.nn.diffusion import generate_positional_noise
from unhaze.scene.kernels import compute_block_statistics
from unhaze.spectral.band import Radiometry
from unhaze.spectral.wavelengths import RGB_NM

SIX_BANDS_NM = (490, 560, 665, 842, 1610, 2190)
SIX_BAND_OPTIONS = {"wavelengths": SIX_BANDS_NM, "scale": 1e-4, "level": "surface"}


def save_network(network, method, directory):
    """Save `network`, and return the options of `dehaze` that run it."""
    path = directory / "weights.safetensors"
    metadata = WeightsMetadata(method, asdict(network.config), RGB_NM, ("picture",), 1)
    save_weights(path, network.state_dict(), metadata)
    return {"method": method, "weights": path, "steps": 2}


@pytest.fixture(scope="module", params=DIFFUSION_METHODS)
def random_weights_options(request, tmp_path_factory):
    network = randomize_zero_parameters(build_network(request.param, **TINY_UNET))
    return save_network(network, request.param, tmp_path_factory.mktemp("weights"))


@pytest.mark.parametrize("radiometry", Radiometry)
def test_tone_curve_is_strictly_increasing_and_invertible(radiometry):
    curve = create_tone_curve(radiometry, (490, 842, 2190))
    values = torch.linspace(-0.2, 6.5, 4000).expand(3, 1, -1)
    display_values = curve.convert_to_display(values)
    assert (display_values.diff() > 0).all()
    torch.testing.assert_close(curve.convert_to_physical(display_values), values)


def test_torch_block_statistics_match_scene_statistics_kernel():
    values = generate_surface(32, 48)
    actual = compute_block_tensor(torch.tensor(values)[None], 8)[:, 0]
    np.testing.assert_allclose(actual, compute_block_statistics(values, 8), atol=1e-6)


@pytest.mark.parametrize("method", DIFFUSION_METHODS)
def test_identity_network_preserves_uint16_values_exactly(method, tmp_path):
    options = save_network(build_network(method, **TINY_UNET), method, tmp_path)
    values = np.random.default_rng(0).integers(1, 20_000, (3, 40, 50), np.uint16)
    result = dehaze(values, wavelengths=RGB_NM, scale=1e-4, level="toa", **options)
    np.testing.assert_array_equal(result, values)


def test_output_is_determined_by_seed_and_step_count(random_weights_options):
    hazy = generate_rgb_image(40, 50).astype(np.float32) / 255
    options = {**random_weights_options, "seed": 1}
    reference = dehaze(hazy, **options)
    np.testing.assert_array_equal(dehaze(hazy, **options), reference)
    assert compute_rms(dehaze(hazy, **options | {"seed": 2}) - reference) > 0
    assert compute_rms(dehaze(hazy, **options | {"steps": 3}) - reference) > 0


def test_step_count_above_schedule_length_is_rejected(random_weights_options):
    with pytest.raises(UsageError, match=r"steps.*1000"):
        dehaze(generate_rgb_image(20, 20), **random_weights_options | {"steps": 1001})


def test_step_count_with_low_first_timestep_is_rejected(tmp_path):
    network = build_network("wavediff-r-paper", **TINY_UNET)
    options = save_network(network, "wavediff-r", tmp_path)
    with pytest.raises(UsageError, match=r"`steps=2`.*timestep 100 of 200"):
        dehaze(generate_rgb_image(20, 20), **options)


def test_initial_noise_is_generated_at_tile_origin(random_weights_options):
    pixel_origins = []

    def record_origin(seed, origin, shape):
        downsampling_factor = 128 // shape[-1]
        pixel_origins.append(tuple(downsampling_factor * index for index in origin))
        return generate_positional_noise(seed, origin, shape)

    with mock.patch.object(predictor, generate_positional_noise.__name__, record_origin):
        dehaze(generate_rgb_image(128, 256), tile=128, **random_weights_options)
    assert sorted(pixel_origins) == [(0, 0), (0, 64), (0, 128)]


def test_band_count_error_names_remedies(random_weights_options):
    values = to_digital_numbers(generate_surface(20, 24, SIX_BANDS_NM))
    with pytest.raises(InputError, match=r'take 3 bands.*has 6.*`bands=`.*`method="veil"`'):
        dehaze(values, **SIX_BAND_OPTIONS, **random_weights_options)


def test_only_selected_bands_change(random_weights_options):
    values = to_digital_numbers(add_haze(generate_surface(20, 24, SIX_BANDS_NM), SIX_BANDS_NM))
    result = dehaze(values, bands=[6, 4, 3], **SIX_BAND_OPTIONS, **random_weights_options)
    is_band_changed = (result != values).any(axis=(1, 2))
    assert is_band_changed.tolist() == [False, False, True, True, False, True]
