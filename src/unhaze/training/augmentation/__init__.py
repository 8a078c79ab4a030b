"""Random transforms of training crops."""
