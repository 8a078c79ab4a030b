"""Numba kernels for CPU inference."""
