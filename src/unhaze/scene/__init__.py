"""The data model: lazy pixels and the meaning of each band. It imports neither GDAL nor torch."""
