import numpy as np

from unhaze.models.common.nodata_fill import fill_by_reflection


def test_reflection_fill_of_border_matches_numpy_reflect_padding():
    interior = np.random.default_rng(0).random((2, 9, 11), np.float32)
    padding = (0, 0), (3, 2), (4, 5)
    values = np.pad(interior, padding, constant_values=np.nan)
    actual = fill_by_reflection(values, np.isnan(values[0]))
    np.testing.assert_array_equal(actual, np.pad(interior, padding, mode="reflect"))
