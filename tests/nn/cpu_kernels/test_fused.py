"""With gradients disabled a CPU runs the Numba kernels; otherwise it runs the PyTorch code."""

import pytest
import torch
import torch.nn.functional as F

from unhaze.nn.cpu_kernels.fused import (
    apply_gain_and_offset,
    apply_norm_silu_pad,
    apply_pointwise_conv,
    modulate_features,
)

pytestmark = pytest.mark.parametrize(
    "shape", [(1, 16, 1, 1), (2, 24, 3, 5), (1, 47, 4, 1), (3, 96, 2, 7), (1, 5, 2, 2)], ids=str
)


def assert_both_implementations_match(operation, expected):
    for is_grad_enabled in (False, True):
        with torch.set_grad_enabled(is_grad_enabled):
            torch.testing.assert_close(operation(), expected)


@pytest.fixture(autouse=True)
def _seed_torch():
    torch.manual_seed(0)


@pytest.mark.parametrize("has_weight", [False, True])
def test_modulation_matches_definition(shape, has_weight):
    batch_size, channel_count, row_count, column_count = shape
    x = torch.randn(batch_size, channel_count, 2 * row_count, 2 * column_count)
    scale_and_shift = 3 * torch.randn(batch_size, 2 * channel_count, row_count, column_count)
    upsampled = F.interpolate(scale_and_shift, scale_factor=2, mode="bilinear")
    weight = None
    if has_weight:
        weight = torch.rand(batch_size, 1, *x.shape[2:])
        upsampled = upsampled * weight
    expected = x * (1 + upsampled[:, :channel_count]).clamp(0, 4) + upsampled[:, channel_count:]
    assert_both_implementations_match(
        lambda: modulate_features(x, scale_and_shift, weight), expected
    )


def test_norm_silu_pad_matches_definition(shape):
    x = 5 * torch.randn(shape)
    normalized = x / x.square().mean(dim=1, keepdim=True).sqrt()
    expected = F.pad(F.silu(normalized), (1, 1, 1, 1), "replicate")
    assert_both_implementations_match(lambda: apply_norm_silu_pad(x), expected)


@pytest.mark.parametrize("size", [(3, 4), (29, 40)])
def test_gain_and_offset_match_interpolate(shape, size):
    images = torch.randn(*shape[:2], *size)
    gain, offset = torch.randn(2, *shape)
    resized_gain = F.interpolate(gain, size, mode="bilinear", antialias=True)
    resized_offset = F.interpolate(offset, size, mode="bilinear", antialias=True)
    expected = images * resized_gain + resized_offset
    assert_both_implementations_match(lambda: apply_gain_and_offset(images, gain, offset), expected)


def test_pointwise_conv_matches_conv2d(shape):
    x = torch.randn(shape)
    weight = torch.randn(17, shape[1], 1, 1) / 9
    bias = torch.randn(17)
    expected = F.conv2d(x, weight)
    assert_both_implementations_match(lambda: apply_pointwise_conv(x, weight), expected)
    assert_both_implementations_match(
        lambda: apply_pointwise_conv(x, weight, bias), F.conv2d(x, weight, bias)
    )
    assert_both_implementations_match(
        lambda: apply_pointwise_conv(x, weight, torch.ones_like(expected)), expected + 1
    )
