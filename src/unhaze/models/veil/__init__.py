"""The default method: a network estimates the haze, and the scattering model is inverted."""
