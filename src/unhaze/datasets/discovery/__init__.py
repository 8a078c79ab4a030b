"""Finds the pairs and scenes of a data set from its directory and file names."""
