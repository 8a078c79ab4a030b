import pytest
import torch

from tests.haze.sampling import create_sampler
from unhaze.haze.simulation.parallax import apply_band_parallax


def test_high_cloud_shifts_between_bands_by_sentinel2_delays():
    batch_size = 200
    impulse = torch.zeros(batch_size, 1, 41, 41)
    impulse[..., 20, 20] = 1
    wavelengths = torch.tensor([490.0, 560, 665])
    height_km = torch.tensor(10.0)
    shifted = apply_band_parallax(impulse, 1, height_km, wavelengths, create_sampler(batch_size))
    band_sums = shifted.sum(dim=(2, 3))
    torch.testing.assert_close(band_sums, torch.ones(batch_size, 3), atol=1e-4, rtol=0)

    coordinates = torch.arange(41.0)
    centroids = torch.complex(shifted.sum(dim=2) @ coordinates, shifted.sum(dim=3) @ coordinates)
    green_shift = centroids[:, 1] - centroids[:, 0]
    red_shift = centroids[:, 2] - centroids[:, 0]
    # Real cirrus is shifted by 8 to 10 px between blue and red, mostly along the track.
    is_sentinel2 = (red_shift.abs() - 9.5).abs() < 0.1
    assert is_sentinel2.float().mean() > 0.4
    green_shift = green_shift[is_sentinel2]
    red_shift = red_shift[is_sentinel2]
    assert (green_shift / red_shift).real.median() == pytest.approx(0.53, abs=0.01)
    assert red_shift.imag.abs().median() > 2 * red_shift.real.abs().median()
