import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st

from tests.nn.scan.helpers import compute_output_and_gradients
from unhaze.nn.scan.convolution import KERNEL_SIZE, apply_causal_conv_silu


def compute_reference_conv(x, weight, bias):
    windows = F.pad(x, (0, 0, KERNEL_SIZE - 1, 0)).unfold(1, KERNEL_SIZE, 1)
    return F.silu(torch.einsum("btck,kc->btc", windows, weight) + bias)


@given(st.integers(1, 9), st.integers(1, 40), st.sampled_from([torch.float32, torch.float64]))
def test_output_and_gradients_match_definition(length, channel_count, dtype):
    torch.manual_seed(length)
    shapes = (2, length, channel_count), (KERNEL_SIZE, channel_count), (channel_count,)
    inputs = [torch.randn(shape, dtype=dtype) for shape in shapes]
    actual = compute_output_and_gradients(apply_causal_conv_silu, inputs)
    expected = compute_output_and_gradients(compute_reference_conv, inputs)
    torch.testing.assert_close(actual, expected)
