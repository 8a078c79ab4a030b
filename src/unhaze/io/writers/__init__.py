"""Writers of output rasters, one for each format."""
