import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from unhaze.scene.window import Window

sizes = st.integers(1, 20)
windows = st.builds(Window, st.integers(0, 20), st.integers(0, 20), sizes, sizes)


def compute_coverage(*windows):
    coverage = np.zeros((40, 40), int)
    for window in windows:
        coverage[window.slices] += 1
    return coverage


@given(windows, sizes, sizes)
def test_tiles_cover_each_pixel_once_in_row_order(window, height, width):
    tiles = list(window.split_into(height, width))
    assert (compute_coverage(*tiles) == compute_coverage(window)).all()
    assert tiles == sorted(tiles)


@given(windows, windows)
def test_intersection_covers_the_common_pixels(first, second):
    assert (
        compute_coverage(first.intersect_with(second))
        == compute_coverage(first) * compute_coverage(second)
    ).all()


@given(windows, st.integers(0, 5))
def test_window_is_offset_by_the_margin_in_its_padded_window(window, margin):
    expected = Window(margin, margin, window.height, window.width)
    assert window.relative_to(window.pad_by(margin)) == expected
