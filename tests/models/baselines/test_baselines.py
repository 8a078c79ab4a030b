import numpy as np
from scipy import ndimage

from tests.imagery import BGRN, add_haze, compute_rms, generate_rgb_image, generate_surface
from unhaze import dehaze


def test_dark_channel_inverts_uniform_haze_when_prior_holds():
    clear = generate_rgb_image(128, 128) / np.float32(255)
    clear[:, ::6, ::6] = 0  # every patch has a black pixel
    clear[:, :24, :24] = 0.9  # an area equal to the airlight
    hazy = clear * np.float32(0.5) + np.float32(0.45)
    error = dehaze(hazy, method="dark-channel") - clear
    assert compute_rms(error[:, 64:, 64:]) < 0.04


def test_thickness_map_halves_spatial_variation_of_haze():
    clear = generate_surface(192, 192)
    hazy = add_haze(clear)
    result = dehaze(hazy, method="thickness-map", wavelengths=BGRN)

    def compute_haze_variation(image):
        blue_error = image[0] - clear[0]
        return ndimage.uniform_filter(blue_error, 16).std()

    assert compute_haze_variation(result) < 0.5 * compute_haze_variation(hazy)
