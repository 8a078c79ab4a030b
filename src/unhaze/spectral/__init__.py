"""Bands, wavelengths and sensor band tables."""
