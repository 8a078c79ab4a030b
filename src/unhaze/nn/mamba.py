"""The layers of Mamba (Gu and Dao 2023). Each maps (batch, length, channels) to the same shape."""

import math

import torch
from torch import Tensor, nn

from unhaze.nn.cpu_kernels.fused import Dense
from unhaze.nn.scan import selective_scan
from unhaze.nn.scan.convolution import KERNEL_SIZE, apply_causal_conv_silu

# The step size Δ is initialized log-uniformly in this range.
MIN_INITIAL_STEP_SIZE = 0.001
MAX_INITIAL_STEP_SIZE = 0.1


class SelectiveSSM(nn.Module):
    """A state space model whose Δ, B and C are computed from each token (Mamba, algorithm 2).

    Args:
        channels: The number of input and output channels.
        rank: The rank of the projection to Δ, conventionally 1/16 of the model's width.
        state_count: The size of each channel's hidden state, N.
    """

    def __init__(self, channels: int, rank: int, state_count: int = 16) -> None:
        super().__init__()
        self.to_rank = nn.Linear(channels, rank, bias=False)
        self.to_delta = Dense(rank, channels)
        self.to_b = nn.Linear(channels, state_count, bias=False)
        self.to_c = nn.Linear(channels, state_count, bias=False)
        decay_rates = torch.arange(1.0, state_count + 1)
        self.log_rates = nn.Parameter(decay_rates.log().repeat(channels, 1))  # A = -exp(log_rates)
        self.skip = nn.Parameter(torch.ones(channels))  # D

        log_min = math.log(MIN_INITIAL_STEP_SIZE)
        log_max = math.log(MAX_INITIAL_STEP_SIZE)
        step_sizes = torch.empty(channels).uniform_(log_min, log_max).exp()
        self.to_delta.bias = nn.Parameter(step_sizes.expm1().log())  # the inverse of softplus

    def forward(self, x: Tensor) -> Tensor:
        # One matrix product reads x once; three separate projections would read it three times.
        projections = self.to_rank, self.to_b, self.to_c
        weight = torch.cat([projection.weight for projection in projections])
        output_sizes = [projection.out_features for projection in projections]
        low_rank_delta, b, c = (x @ weight.T).split(output_sizes, dim=-1)
        delta = self.to_delta(low_rank_delta)
        a = -self.log_rates.exp()
        return selective_scan(x, delta, a, b, c, self.skip)


class CausalConvSiLU(nn.Module):
    """A depthwise convolution over each token and its three predecessors, followed by SiLU."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        bound = KERNEL_SIZE**-0.5  # the default initialization of nn.Conv1d
        self.weight = nn.Parameter(torch.empty(KERNEL_SIZE, channels).uniform_(-bound, bound))
        self.bias = nn.Parameter(torch.empty(channels).uniform_(-bound, bound))

    def forward(self, x: Tensor) -> Tensor:
        return apply_causal_conv_silu(x, self.weight, self.bias)
