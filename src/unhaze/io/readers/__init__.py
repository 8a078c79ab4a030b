"""Readers of raw values and metadata, one for each input format."""
