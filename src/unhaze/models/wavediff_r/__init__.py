"""WaveDiff-R: diffusion on the wavelet approximation, and state-space blocks on the details."""
