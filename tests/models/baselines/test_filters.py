import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.lib.stride_tricks import sliding_window_view
from scipy import ndimage

from tests.imagery import generate_surface
from unhaze.models.baselines.filters import (
    apply_guided_filter,
    compute_local_mean,
    compute_local_minimum,
)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@given(st.integers(1, 30), st.integers(1, 30), st.sampled_from([1, 3, 9, 15]), st.floats(0, 1))
def test_filters_match_numpy_sliding_windows(height, width, size, nan_probability):
    values, uniform_samples = np.random.default_rng(0).random((2, height, width), np.float32)
    values[uniform_samples < nan_probability] = np.nan
    padded = np.pad(values, size // 2, constant_values=np.nan)
    windows = sliding_window_view(padded, (size, size))
    expected_mean = np.nanmean(windows, axis=(2, 3))
    expected_minimum = np.where(np.isnan(values), np.nan, np.nanmin(windows, axis=(2, 3)))
    np.testing.assert_allclose(compute_local_mean(values, size), expected_mean, rtol=1e-5)
    np.testing.assert_array_equal(compute_local_minimum(values, size), expected_minimum)


def test_local_mean_matches_scipy_around_nan_region():
    values = generate_surface(20, 24)[0]
    values[3:12, 4:15] = np.nan
    with pytest.warns(RuntimeWarning, match="empty slice"):
        expected = ndimage.generic_filter(values, np.nanmean, 5, mode="constant", cval=np.nan)
    np.testing.assert_allclose(compute_local_mean(values, 5), expected, rtol=1e-4)


def test_guided_filter_preserves_affine_function_of_guide():
    guide = np.random.default_rng(0).random((30, 30), np.float32)
    values = 2 * guide - 1
    np.testing.assert_allclose(apply_guided_filter(guide, values, 7, 1e-9), values, atol=1e-4)
