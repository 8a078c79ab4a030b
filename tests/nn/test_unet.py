import pytest
import torch
from diffusers.models.unets.unet_2d import UNet2DModel

from unhaze.common.config import parse_config
from unhaze.errors import UsageError
from unhaze.nn.unet import UNet, UNetConfig

SMALL_CONFIG = UNetConfig(width=8, multipliers=(1, 2), blocks=1, attention_levels=(1,), groups=4)


def convert_diffusers_block(resnet, attention=None):
    """Return the state dict of the `ResidualBlock` that equals these diffusers modules."""
    layers = {
        "conv1.0": resnet.norm1,
        "conv1.2": resnet.conv1,
        "time_projection": resnet.time_emb_proj,
        "conv2.0": resnet.norm2,
        "conv2.2": resnet.conv2,
    }
    if resnet.conv_shortcut is not None:
        layers["shortcut"] = resnet.conv_shortcut
    state_dict = {}
    if attention is not None:
        layers["attention.norm"] = attention.group_norm
        layers["attention.out"] = attention.to_out[0]
        projections = attention.to_q, attention.to_k, attention.to_v
        for name in ("weight", "bias"):
            tensors = [getattr(projection, name) for projection in projections]
            state_dict[f"attention.query_key_value.{name}"] = torch.cat(tensors)
    for prefix, layer in layers.items():
        state_dict |= layer.state_dict(prefix=f"{prefix}.")
    return state_dict


def test_unet_matches_diffusers():
    torch.manual_seed(0)
    reference = UNet2DModel(
        in_channels=6,
        block_out_channels=(8, 16),
        layers_per_block=1,
        down_block_types=("DownBlock2D", "AttnDownBlock2D"),
        up_block_types=("AttnUpBlock2D", "UpBlock2D"),
        attention_head_dim=None,
        norm_num_groups=4,
        norm_eps=1e-6,
        flip_sin_to_cos=False,
        freq_shift=1,
    )
    encoder0, encoder1 = reference.down_blocks
    bottleneck = reference.mid_block
    decoder1, decoder0 = reference.up_blocks
    state_dicts = [
        convert_diffusers_block(encoder0.resnets[0]),
        encoder0.downsamplers[0].state_dict(),
        convert_diffusers_block(encoder1.resnets[0], encoder1.attentions[0]),
        convert_diffusers_block(bottleneck.resnets[0], bottleneck.attentions[0]),
        convert_diffusers_block(bottleneck.resnets[1]),
        *map(convert_diffusers_block, decoder1.resnets, decoder1.attentions, strict=True),
        decoder1.upsamplers[0].state_dict(),
        *map(convert_diffusers_block, decoder0.resnets),
    ]
    unet = UNet(6, 3, SMALL_CONFIG)
    layers = [*unet.encoder, *unet.middle, *unet.decoder]
    for layer, state_dict in zip(layers, state_dicts, strict=True):
        layer.load_state_dict(state_dict)
    for layer, reference_layer in (
        (unet.stem, reference.conv_in),
        (unet.time_embedding[0], reference.time_embedding.linear_1),
        (unet.time_embedding[2], reference.time_embedding.linear_2),
        (unet.final_activation[0], reference.conv_norm_out),
        (unet.head, reference.conv_out),
    ):
        layer.load_state_dict(reference_layer.state_dict())
    x = torch.randn(2, 6, 8, 12)
    t = torch.tensor([3, 700])
    torch.testing.assert_close(unet(x, t), reference(x, t).sample, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("size", [(1, 1), (5, 7), (2, 33)])
def test_output_is_initially_zero_and_preserves_any_size(size):
    torch.manual_seed(0)
    unet = UNet(6, 3, SMALL_CONFIG)
    x = torch.randn(2, 6, *size)
    t = torch.tensor([0, 9])
    assert torch.equal(unet(x, t), torch.zeros(2, 3, *size))

    for parameter in unet.parameters():
        torch.nn.init.normal_(parameter, std=0.1)
    output = unet(x, t)
    assert output.isfinite().all()
    assert output.any()


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("width", 2),
        ("width", 9),
        ("multipliers", []),
        ("multipliers", [1, 0]),
        ("blocks", 0),
        ("groups", -1),
        ("groups", 3),
    ],
)
def test_invalid_config_value_is_rejected(name, value):
    with pytest.raises(UsageError, match=f"network.{name}"):
        parse_config(UNetConfig, {"groups": 0, name: value}, "network")
