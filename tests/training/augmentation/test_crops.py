import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from unhaze.training.augmentation.crops import sample_crop, sample_mosaic

TILE_SIZES = st.integers(1, 40)


@given(TILE_SIZES, TILE_SIZES, st.integers(2, 33), st.booleans())
def test_crop_has_requested_size_and_is_aligned_across_pair(height, width, size, downscale):
    rng = np.random.default_rng(0)
    tile = rng.random((3, height, width), np.float32)
    crop = sample_crop(np.stack([tile, 2 * tile]), size, rng, downscale)
    assert crop.shape == (2, 3, size, size)
    np.testing.assert_array_equal(crop[1], 2 * crop[0])
    if not downscale:
        assert np.isin(crop[0], tile).all()


def test_downscale_averages_2x2_blocks():
    tile = np.tile(np.float32([[0, 1], [2, 5]]), (1, 9, 9))
    crop = sample_crop(tile, 16, np.random.default_rng(0), downscale=True)
    assert (crop == 2).all()


def test_mosaic_contains_equal_areas_of_four_tiles():
    tiles = (np.full((1, 8, 8), index, np.float32) for index in range(4))
    mosaic = sample_mosaic(lambda: next(tiles), 16, np.random.default_rng(0), downscale=False)
    pixel_counts = np.bincount(mosaic.astype(int).ravel())
    assert pixel_counts.tolist() == [64] * 4
