"""Components of the diffusion methods, WaveDiff-R and RSHazeDiff."""
