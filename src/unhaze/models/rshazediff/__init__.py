"""RSHazeDiff: diffusion on overlapping patches, fused with a global Fourier branch."""
