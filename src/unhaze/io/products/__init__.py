"""Readers of multi-file satellite products."""
