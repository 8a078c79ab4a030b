"""Lazy Dask arrays, and execution on a Dask cluster."""
