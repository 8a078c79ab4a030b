"""The atmospheric scattering model, and the haze simulator that generates training data."""
