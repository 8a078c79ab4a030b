import pytest
import torch
import torch.nn.functional as F

from unhaze.nn.resampling import resize_bilinear, upsample_cells


@pytest.mark.parametrize("size", [(40, 56), (3, 2), (9, 7)])
def test_resize_matches_interpolate(size):
    images = torch.rand(2, 3, 9, 7, generator=torch.Generator().manual_seed(0))
    expected = F.interpolate(images, size, mode="bilinear", antialias=True)
    torch.testing.assert_close(resize_bilinear(images, size), expected)


@pytest.mark.parametrize(("cell_shape", "size"), [((13, 16), (50, 61)), ((3, 66), (10, 261))])
def test_cell_upsampling_matches_cropped_interpolate(cell_shape, size):
    cell_map = torch.rand(2, 3, *cell_shape, generator=torch.Generator().manual_seed(0))
    expected = F.interpolate(cell_map, scale_factor=4, mode="bilinear")[..., : size[0], : size[1]]
    torch.testing.assert_close(upsample_cells(cell_map, size), expected)
    rows = slice(1, None, 4)
    torch.testing.assert_close(upsample_cells(cell_map, size, rows), expected[..., rows, :])
