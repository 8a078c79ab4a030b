import torch

from tests.haze.sampling import create_sampler
from tests.imagery import BGRN, add_haze, generate_surface
from unhaze.training.augmentation.rendering import render_pair, sample_composite_bands

WAVELENGTHS = torch.tensor(BGRN, dtype=torch.float32)
RED = 2


def render_batch(hazy, clear, batch_size=50):
    """Render one surface reflectance pair with `batch_size` random tone curves."""
    hazy_batch = torch.from_numpy(hazy).expand(batch_size, -1, -1, -1)
    clear_batch = torch.from_numpy(clear).expand(batch_size, -1, -1, -1)
    is_toa = torch.tensor(False)
    return render_pair(hazy_batch, clear_batch, WAVELENGTHS, is_toa, create_sampler(batch_size))


def test_pair_gets_one_monotonic_tone_curve():
    surface = generate_surface(24, 24)
    hazy, clear = render_batch(surface, surface)
    assert torch.equal(hazy, clear)
    input_order = surface[RED].ravel().argsort()
    sorted_output = hazy[:, RED].flatten(1)[:, input_order]
    assert (sorted_output.diff() >= 0).all()


def test_thick_haze_saturates_at_most_one_pixel_per_band():
    surface = generate_surface(24, 24)
    hazy, _ = render_batch(add_haze(surface, peak=0.25), surface)
    saturated_counts = (hazy == 1).sum(dim=(2, 3))
    assert saturated_counts.max() == 1


def test_bright_surface_does_not_saturate():
    desert = 0.5 + generate_surface(24, 24) / 10
    _, clear = render_batch(desert, desert)
    assert clear.max() < 1


def test_composite_excludes_band_missing_from_one_crop():
    band_mask = torch.ones(2, 4, 1, 1)
    band_mask[0, 3] = 0
    sampler = create_sampler(2)
    for _ in range(20):
        assert sample_composite_bands(WAVELENGTHS, band_mask, sampler) == [0, 1, 2]


def test_all_bands_are_used_if_no_composite_matches():
    wavelengths = torch.tensor([1040.0, 1240])
    assert sample_composite_bands(wavelengths, torch.ones(2, 2, 1, 1), create_sampler(2)) == [0, 1]
