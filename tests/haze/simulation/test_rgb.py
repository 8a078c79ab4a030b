import torch

from tests.haze.sampling import create_sampler
from tests.imagery import generate_rgb_image
from unhaze.haze.scattering import HazeLayer
from unhaze.haze.simulation.rgb import apply_jpeg_compression, simulate_camera


def test_camera_haze_reduces_contrast_more_in_shadows_than_in_highlights():
    ramp = torch.linspace(0, 1, 64).repeat(1, 3, 8, 1)
    layer = HazeLayer(torch.full((1, 3, 1, 1), 0.5), torch.full((1, 3, 1, 1), 0.45))
    hazy = simulate_camera(ramp, layer, create_sampler(1))
    slopes = hazy[0, 0, 0].diff()
    assert 0 < 3 * slopes[:8].mean() < slopes[-8:].mean()


def test_jpeg_compression_adds_small_error_to_every_image():
    images = torch.from_numpy(generate_rgb_image(40, 56)).expand(3, -1, -1, -1) / 255
    errors = apply_jpeg_compression(images, create_sampler(3)) - images
    for error in errors:
        assert 0.001 < error.std() < 0.05
