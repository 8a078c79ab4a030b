"""The selective scan: Numba on the CPU, Triton on CUDA, and plain PyTorch elsewhere."""

from unhaze.nn.scan.operator import selective_scan
from unhaze.nn.scan.reference import reference_scan

__all__ = ["reference_scan", "selective_scan"]
