"""Time the shipped weights on a GPU and on the CPU: python -m benchmarks.devices [DEVICE]"""

import sys
from functools import partial

import numpy as np
import torch

import unhaze
from benchmarks.cases import get_image_sizes
from benchmarks.inputs import generate_hazy_image
from benchmarks.timing import time_fastest_call
from unhaze.common.process import tune_process
from unhaze.spectral.wavelengths import RGB_NM

METHODS = "veil", "hdmba", "wavediff-r", "rshazediff"
READ_OPTIONS = {"wavelengths": RGB_NM, "scale": 1e-4, "level": "surface"}


def main(device: str = "cuda") -> None:
    print(f"{torch.get_num_threads()} threads; the difference is in units of 0.0001 reflectance")
    print(f"{'':12}{'size':>6}{'cpu, s':>10}{f'{device}, s':>10}{'speedup':>8}{'difference':>12}")
    for method in METHODS:
        for size in get_image_sizes(method):
            image = generate_hazy_image(size, size, RGB_NM)
            dehaze = partial(unhaze.dehaze, image, method=method, **READ_OPTIONS)
            cpu_result = dehaze(device="cpu").astype(np.int32)
            device_result = dehaze(device=device).astype(np.int32)
            max_difference = np.abs(cpu_result - device_result).max()
            cpu_seconds = time_fastest_call(partial(dehaze, device="cpu"))
            device_seconds = time_fastest_call(partial(dehaze, device=device))
            timings = (
                f"{cpu_seconds:10.3f}{device_seconds:10.3f}{cpu_seconds / device_seconds:8.1f}"
            )
            print(f"{method:12}{size:6}{timings}{max_difference:12}")


if __name__ == "__main__":
    tune_process()  # configures the allocator as `unhaze run` does
    main(*sys.argv[1:])
