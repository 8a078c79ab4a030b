import torch

from unhaze.models.common.affine.loss import compute_fringe_loss


def test_fringe_loss_ignores_missing_bands():
    error = torch.randn(2, 3, 9, 9, generator=torch.Generator().manual_seed(0))
    padded_error, band_mask = torch.zeros(2, 8, 9, 9), torch.zeros(2, 8, 1, 1)
    padded_error[:, [1, 2, 6]], band_mask[:, [1, 2, 6]] = error, 1
    torch.testing.assert_close(
        compute_fringe_loss(padded_error, band_mask),
        compute_fringe_loss(error, torch.ones(2, 3, 1, 1)),
    )


def test_achromatic_error_has_no_fringe_loss():
    gray = torch.randn(1, 1, 9, 9, generator=torch.Generator().manual_seed(0))
    band_mask = torch.tensor([0.0, 1, 0, 1]).view(1, 4, 1, 1)
    assert compute_fringe_loss(gray * band_mask, band_mask) == 0
    assert compute_fringe_loss(gray * band_mask * band_mask.cumsum(dim=1), band_mask) > 1
