import pytest
import torch

from unhaze.nn.diffusion import generate_positional_noise

SHAPE = 1, 3, 200, 180


def test_overlapping_windows_have_identical_noise():
    noise = generate_positional_noise(3, (0, 0), SHAPE)
    window = generate_positional_noise(3, (61, 70), (1, 3, 90, 33))
    assert torch.equal(window, noise[..., 61:151, 70:103])


def test_noise_has_unit_variance_and_is_uncorrelated_across_seeds_blocks_and_channels():
    noise = generate_positional_noise(3, (0, 0), SHAPE)
    assert noise.std() == pytest.approx(1, abs=0.01)
    independent_pairs = [
        (noise, generate_positional_noise(4, (0, 0), SHAPE)),
        (noise[..., :64], noise[..., 64:128]),
        (noise[:, 0], noise[:, 1]),
    ]
    for first, second in independent_pairs:
        assert (first * second).mean().abs() < 0.02
