"""Infers each band's wavelength, scaling and nodata value from metadata and pixels."""
