"""The time-conditioned U-Net of DDPM (Ho et al. 2020), for images of any size."""

from dataclasses import dataclass
from typing import Annotated, Literal, cast

import torch
import torch.nn.functional as F
from msgspec import Meta
from torch import Tensor, nn

from unhaze.common.config import NonNegativeInt, PositiveInt, require_usage
from unhaze.nn.cpu_kernels.fused import (
    NORM_EPSILON,
    PointwiseConv2d,
    apply_norm_silu_pad,
    apply_pixel_norm,
)

MAX_EMBEDDING_PERIOD = 10_000

# The timestep embedding consists of width / 2 sines and as many cosines.
UNetWidth = Annotated[int, Meta(ge=4, multiple_of=2)]
WidthMultipliers = Annotated[tuple[PositiveInt, ...], Meta(min_length=1)]


@dataclass(frozen=True, kw_only=True)
class UNetConfig:
    """The architecture of a `UNet`. Level 0 has the full resolution.

    Attributes:
        width: The base number of channels.
        multipliers: The number of channels at each level, as a multiple of `width`.
        blocks: The number of residual blocks at each encoder level. The decoder has one more.
        attention_levels: The levels with self-attention. The bottleneck always has it.
        groups: The number of groups in group normalization; 0 normalizes each pixel instead.
        padding: The padding mode of the convolutions.
    """

    width: UNetWidth = 128
    multipliers: WidthMultipliers = (1, 1, 2, 2, 4, 4)
    blocks: PositiveInt = 2
    attention_levels: tuple[int, ...] = (2,)
    groups: NonNegativeInt = 32
    padding: Literal["zeros", "replicate"] = "zeros"

    def __post_init__(self) -> None:
        require_usage(
            self.groups == 0 or self.width % self.groups == 0,
            f"network.groups ({self.groups}) must divide network.width ({self.width})",
        )


class UNet(nn.Module):
    """A U-Net whose output layer and residual branches are initialized to zero."""

    def __init__(self, in_channels: int, out_channels: int, config: UNetConfig) -> None:
        super().__init__()
        self.width = config.width
        embedding_size = 4 * config.width
        self.time_embedding = nn.Sequential(
            nn.Linear(config.width, embedding_size),
            nn.SiLU(),
            nn.Linear(embedding_size, embedding_size),
        )
        self.stem = _create_conv(in_channels, config.width, config)
        self.encoder = nn.ModuleList()
        self.decoder = nn.ModuleList()
        level_widths = [config.width * multiplier for multiplier in config.multipliers]

        channels = config.width
        skip_channels = [channels]
        for level, level_width in enumerate(level_widths):
            if level > 0:
                self.encoder.append(Downsample(channels, config))
                skip_channels.append(channels)
            has_attention = level in config.attention_levels
            for _ in range(config.blocks):
                self.encoder.append(ResidualBlock(channels, level_width, has_attention, config))
                channels = level_width
                skip_channels.append(channels)

        self.middle = nn.ModuleList(
            [
                ResidualBlock(channels, channels, has_attention=True, config=config),
                ResidualBlock(channels, channels, has_attention=False, config=config),
            ]
        )

        for level, level_width in reversed(list(enumerate(level_widths))):
            has_attention = level in config.attention_levels
            for _ in range(config.blocks + 1):
                channels += skip_channels.pop()
                self.decoder.append(ResidualBlock(channels, level_width, has_attention, config))
                channels = level_width
            if level > 0:
                self.decoder.append(Upsample(channels, config))

        self.final_activation = nn.Sequential(_create_norm(channels, config), nn.SiLU(inplace=True))
        self.head = zero_init(_create_conv(channels, out_channels, config))

    def forward(self, x: Tensor, t: Tensor, context_embedding: Tensor | float = 0.0) -> Tensor:
        """Run the network.

        Args:
            x: Shape (batch, in_channels, height, width).
            t: The timesteps, of shape (batch,).
            context_embedding: Shape (batch, 4 × config.width). Added to the timestep embedding.

        Returns:
            A float32 tensor of shape (batch, out_channels, height, width).
        """
        embedding = self.time_embedding(_embed_timesteps(t, self.width))
        embedding = F.silu(embedding + context_embedding)
        x = self.stem(x.contiguous(memory_format=torch.channels_last))
        skips = [x]
        for layer in self.encoder:
            x = layer(x, embedding)
            skips.append(x)
        for layer in self.middle:
            x = layer(x, embedding)
        for layer in self.decoder:
            if isinstance(layer, Upsample):
                x = layer(x, skips[-1].shape[-2:])
            else:
                x = layer(torch.cat([x, skips.pop()], dim=1), embedding)
        # The sampler amplifies any error in this output, so it is always computed in float32.
        with torch.autocast(x.device.type, enabled=False):
            x = self.final_activation(x.float())
            return self.head(x).contiguous()


class ResidualBlock(nn.Module):
    """Two convolutions conditioned on the timestep embedding, and optional self-attention."""

    def __init__(
        self, in_channels: int, out_channels: int, has_attention: bool, config: UNetConfig
    ) -> None:
        super().__init__()
        self.conv1 = PreActivationConv(_create_conv(in_channels, out_channels, config), config)
        self.time_projection = nn.Linear(4 * config.width, out_channels)
        output_conv = zero_init(_create_conv(out_channels, out_channels, config))
        self.conv2 = PreActivationConv(output_conv, config)
        needs_projection = in_channels != out_channels
        self.shortcut = (
            PointwiseConv2d(in_channels, out_channels) if needs_projection else nn.Identity()
        )
        self.attention = SelfAttention(out_channels, config) if has_attention else nn.Identity()

    def forward(self, x: Tensor, embedding: Tensor) -> Tensor:
        hidden = self.conv1(x)
        hidden.add_(self.time_projection(embedding)[..., None, None])
        hidden = self.conv2(hidden)
        hidden.add_(self.shortcut(x))
        return self.attention(hidden)


class PreActivationConv(nn.Sequential):
    """Normalization and SiLU, followed by the 3 × 3 convolution `conv`."""

    def __init__(self, conv: nn.Conv2d, config: UNetConfig) -> None:
        super().__init__(_create_norm(conv.in_channels, config), nn.SiLU(inplace=True), conv)
        self.fused = config.groups == 0 and config.padding == "replicate"

    def forward(self, x: Tensor) -> Tensor:
        if not self.fused:
            return super().forward(x)
        conv = cast(nn.Conv2d, self[-1])
        return F.conv2d(apply_norm_silu_pad(x), conv.weight, conv.bias)


class SelfAttention(nn.Module):
    """Residual single-head self-attention over all pixels."""

    def __init__(self, channels: int, config: UNetConfig) -> None:
        super().__init__()
        self.norm = _create_norm(channels, config)
        self.query_key_value = nn.Linear(channels, 3 * channels)
        self.out = zero_init(nn.Linear(channels, channels))

    def forward(self, x: Tensor) -> Tensor:
        tokens = self.norm(x).flatten(2).mT[:, None]  # (batch, 1 head, pixels, channels)
        query, key, value = self.query_key_value(tokens).chunk(3, dim=-1)
        attended = F.scaled_dot_product_attention(query, key, value)
        residual = self.out(attended[:, 0])
        return x + residual.mT.unflatten(2, x.shape[-2:])


class Downsample(nn.Module):
    """A convolution with stride 2. It accepts and ignores the embedding of a `ResidualBlock`."""

    def __init__(self, channels: int, config: UNetConfig) -> None:
        super().__init__()
        self.conv = _create_conv(channels, channels, config, stride=2)

    def forward(self, x: Tensor, embedding: Tensor) -> Tensor:
        return self.conv(x)


class Upsample(nn.Module):
    """Nearest-neighbor upsampling by 2, cropped to `size`, followed by a convolution."""

    def __init__(self, channels: int, config: UNetConfig) -> None:
        super().__init__()
        self.conv = _create_conv(channels, channels, config)

    def forward(self, x: Tensor, size: torch.Size) -> Tensor:
        height, width = size
        upsampled = F.interpolate(x, scale_factor=2)
        return self.conv(upsampled[..., :height, :width])


class PixelNorm(nn.Module):
    """RMS normalization over the channels of each pixel."""

    def forward(self, x: Tensor) -> Tensor:
        return apply_pixel_norm(x)


def zero_init[Layer: nn.Module](layer: Layer) -> Layer:
    """Set every parameter of `layer` to zero, and return `layer`."""
    for parameter in layer.parameters():
        nn.init.zeros_(parameter)
    return layer


def _embed_timesteps(t: Tensor, embedding_size: int) -> Tensor:
    """Return the sinusoidal embedding of `t`, as (batch, embedding_size)."""
    exponents = torch.linspace(0, -1, embedding_size // 2, device=t.device)
    angles = t[:, None] * MAX_EMBEDDING_PERIOD**exponents
    return torch.cat([angles.sin(), angles.cos()], dim=1)


def _create_conv(
    in_channels: int, out_channels: int, config: UNetConfig, stride: int = 1
) -> nn.Conv2d:
    return nn.Conv2d(in_channels, out_channels, 3, stride, padding=1, padding_mode=config.padding)


def _create_norm(channels: int, config: UNetConfig) -> nn.Module:
    if config.groups == 0:
        return PixelNorm()
    return nn.GroupNorm(config.groups, channels, NORM_EPSILON)
