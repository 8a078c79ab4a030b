"""Validation scores and images, on constant crops whose errors are known."""

import numpy as np
import pytest
import torch

from unhaze.models.base import RADIOMETRIES
from unhaze.models.trainable import Batch
from unhaze.spectral.band import Radiometry
from unhaze.training.validation import validate_network

WAVELENGTHS = (490.0, 560.0, 665.0)


def create_batch(radiometry, peak_value):
    """Return a crop with an error of 10% of the peak, a clear crop, and a crop of nodata."""
    clear = torch.zeros(3, 3, 8, 8)
    clear[:, 2] = peak_value
    hazy = clear + peak_value * torch.tensor([0.1, 0, 0.5]).view(3, 1, 1, 1)
    valid_mask = torch.ones(3, 1, 8, 8)
    valid_mask[2] = 0
    radiometries = torch.full((3,), RADIOMETRIES.index(radiometry))
    return Batch(hazy, clear, (0, 1, 2), torch.ones(3, 3, 1, 1), radiometries, valid_mask)


@pytest.mark.parametrize(
    ("radiometry", "prefix", "peak_value"),
    [(Radiometry.DISPLAY, "picture", 1.0), (Radiometry.TOA, "spectral", 0.3)],
)
def test_scores_and_image_match_known_errors(radiometry, prefix, peak_value):
    batches = [create_batch(radiometry, peak_value)] * 11
    scores, image = validate_network(
        lambda batch: batch.clear + 0.01 * peak_value, batches, WAVELENGTHS
    )
    assert scores == {f"{prefix}_psnr_in": 20, f"{prefix}_psnr": 40, f"{prefix}_harm": 1}
    assert image.size == (10 * 128, 3 * 128)
    input_color, prediction_color, target_color = np.asarray(image)[64::128, 0]
    assert target_color.tolist() == [255, 0, 0]
    assert input_color[1] > prediction_color[1] > 0
