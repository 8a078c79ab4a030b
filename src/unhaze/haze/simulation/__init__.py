"""The haze simulator that generates training data."""
