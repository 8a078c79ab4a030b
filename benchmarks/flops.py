"""Counts a network's multiply-accumulates (MACs), and measures the device's MAC throughput."""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

import unhaze.nn.scan  # noqa: F401  (registers torch.ops.unhaze.selective_scan)
from benchmarks.timing import time_fastest_call

FLOPS_PER_MAC = 2
SCAN_MACS_PER_STATE = 3  # the decay, the input term and the output term


def time_on_device(function: Callable[[], object]) -> float:
    """Return the minimum seconds that `function` takes, synchronizing the default device."""
    device_module = torch.get_device_module(torch.get_default_device())

    def call_and_synchronize() -> None:
        function()
        device_module.synchronize()

    return time_fastest_call(call_and_synchronize, max_repeats=20)


def measure_matmul_throughput() -> float:
    """Return the MACs per second of a large float32 matrix product on the default device."""
    size = 2048 if torch.get_default_device().type == "cpu" else 8192
    matrix = torch.rand(size, size)
    return size**3 / time_on_device(lambda: matrix @ matrix)


def measure_conv_throughput(dtype: torch.dtype) -> float:
    """Return the MACs per second of a large 3 × 3 convolution on the default device."""
    batch_size = 4 if torch.get_default_device().type == "cpu" else 512
    x = torch.randn(batch_size, 256, 32, 32, dtype=dtype).to(memory_format=torch.channels_last)
    weight = torch.randn(256, 256, 3, 3, dtype=dtype).to(memory_format=torch.channels_last)
    mac_count = weight.numel() * x[:, 0].numel()
    return mac_count / time_on_device(lambda: F.conv2d(x, weight, padding=1))


def count_macs(function: Callable[[], object]) -> float:
    """Count the MACs of the convolutions, matrix products and scans in one call of `function`."""
    flop_formulas = {
        torch.ops.unhaze.selective_scan: _count_scan_flops,
        torch.ops.aten.addmm_: _count_addmm_flops,
    }
    counter = FlopCounterMode(display=False, custom_mapping=flop_formulas)
    thread_count = torch.get_num_threads()
    torch.set_num_threads(1)  # the counter is thread-local
    with sdpa_kernel(SDPBackend.MATH), counter:
        function()
    torch.set_num_threads(thread_count)
    return counter.get_total_flops() / FLOPS_PER_MAC


def _count_scan_flops(input_shapes: list[torch.Size], **_: Any) -> int:
    x_shape, _delta_shape, a_shape = input_shapes[:3]
    return FLOPS_PER_MAC * SCAN_MACS_PER_STATE * x_shape.numel() * a_shape[1]


def _count_addmm_flops(_: torch.Size, left: torch.Size, right: torch.Size, **__: Any) -> int:
    return FLOPS_PER_MAC * left.numel() * right[1]
