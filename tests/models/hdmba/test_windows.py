import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from unhaze.models.hdmba import windows


def accumulate_tokens(tokens):
    return tokens.cumsum(dim=1)


@given(st.integers(1, 21), st.integers(1, 21), st.integers(1, 8), st.booleans(), st.booleans())
def test_each_window_is_one_sequence_in_row_order(height, width, size, is_shifted, training):
    shift = size // 2 if is_shifted else 0
    images = torch.randint(100, (2, 3, height, width), generator=torch.Generator().manual_seed(0))
    expected = images.clone()
    for top in range(shift - size, height, size):
        for left in range(shift - size, width, size):
            window = expected[..., max(top, 0) : top + size, max(left, 0) : left + size]
            window[:] = window.flatten(2).cumsum(dim=2).view(window.shape)

    with torch.set_grad_enabled(training), pytest.MonkeyPatch.context() as patch:
        patch.setattr(windows, "CPU_CHUNK_TOKENS", 50)
        assert torch.equal(windows.map_windows(accumulate_tokens, images, size, shift), expected)


@pytest.mark.parametrize("height", [48, 49, 96, 101])
@torch.no_grad()
def test_strip_convolution_equals_whole_image_convolution(height):
    convolution, images = torch.nn.Conv2d(3, 2, 3, padding=1), torch.rand(2, 3, height, 5)
    torch.testing.assert_close(windows.convolve_in_strips(convolution, images), convolution(images))
