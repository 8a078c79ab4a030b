"""A seeded sampler for tests of the simulator and of the augmentations."""

import numpy as np

from unhaze.haze.simulation.random_sampler import BatchRandom


def create_sampler(batch_size):
    return BatchRandom(np.random.default_rng(0), batch_size)
