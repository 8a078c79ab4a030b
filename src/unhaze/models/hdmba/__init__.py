"""HDMba (Fu et al. 2024): windowed Mamba layers for hyperspectral dehazing."""
