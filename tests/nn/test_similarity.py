import pytest
import torch
from skimage.metrics import structural_similarity
from skimage.transform import downscale_local_mean

from unhaze.nn.similarity import compute_band_ssim, ms_ssim, ssim

# The scikit-image options that reproduce Wang et al. 2004.
PAPER_OPTIONS = {"gaussian_weights": True, "use_sample_covariance": False}


def generate_correlated_images(*shape, dtype=torch.float32):
    generator = torch.Generator().manual_seed(0)
    reference = torch.rand(shape, generator=generator, dtype=dtype)
    noise = torch.rand(shape, generator=generator, dtype=dtype)
    return 0.6 * reference + 0.3 * noise, reference


@pytest.mark.parametrize("size", [(11, 11), (40, 64), (139, 300)])
@pytest.mark.parametrize("data_range", [1.0, 255.0])
def test_ssim_matches_scikit_image(size, data_range):
    x, y = generate_correlated_images(1, 3, *size)
    x *= data_range
    y *= data_range
    expected = structural_similarity(
        x[0].double().numpy(),
        y[0].double().numpy(),
        data_range=data_range,
        channel_axis=0,
        **PAPER_OPTIONS,
    )
    assert ssim(x, y, data_range).item() == pytest.approx(expected, abs=1e-5)


def test_ms_ssim_matches_product_of_scikit_image_scales():
    x, y = generate_correlated_images(1, 1, 192, 208, dtype=torch.float64)
    expected = 1.0
    for scale, weight in enumerate([0.0448, 0.2856, 0.3001, 0.2363, 0.1333]):
        scaled_x = downscale_local_mean(x[0, 0].numpy(), 2**scale)
        scaled_y = downscale_local_mean(y[0, 0].numpy(), 2**scale)
        # A very large K1 sets the luminance factor to 1; only the coarsest scale includes it.
        k1 = 0.01 if scale == 4 else 1e6
        score = structural_similarity(scaled_x, scaled_y, data_range=1, K1=k1, **PAPER_OPTIONS)
        expected *= score**weight
    assert ms_ssim(x, y).item() == pytest.approx(expected, abs=1e-8)


@pytest.mark.parametrize("metric", [ssim, ms_ssim])
def test_gradients_match_finite_differences_on_small_images(metric):
    x, y = generate_correlated_images(1, 2, 16, 20, dtype=torch.float64)
    assert torch.autograd.gradcheck(metric, (x.requires_grad_(), y), fast_mode=True)
    assert metric(y, y).item() == pytest.approx(1)


def test_anticorrelated_images_have_finite_gradients():
    _, y = generate_correlated_images(1, 3, 64, 64)
    x = (1 - y).requires_grad_()
    ms_ssim(x, y).backward()
    assert x.grad.isfinite().all()


def test_windows_with_nodata_are_excluded():
    x, y = generate_correlated_images(1, 2, 32, 48)
    expected = compute_band_ssim(x[..., :30], y[..., :30])[0, 0].item()
    y[..., 30:] = torch.nan
    y[:, 1] = torch.nan
    score = ssim(x.requires_grad_(), y)
    score.backward()
    assert score.item() == pytest.approx(expected, abs=1e-6)
    assert x.grad.isfinite().all()
    assert not x.grad[..., 30:].any()


def test_autocast_does_not_change_score():
    x, y = generate_correlated_images(1, 3, 32, 32)
    with torch.autocast("cpu", torch.bfloat16):
        score = ssim(x, y)
    assert score == ssim(x, y)


def test_backward_pass_succeeds_after_call_in_inference_mode():
    x, y = generate_correlated_images(1, 1, 7, 7)
    with torch.inference_mode():
        ssim(x, y)
    ssim(x.requires_grad_(), y).backward()
    assert x.grad.any()
