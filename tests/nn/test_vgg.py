import pytest
import torch
import torch.nn.functional as F
from safetensors.torch import save_file

from unhaze.errors import WeightsError
from unhaze.nn.vgg import VGG19_REPOSITORY_ID, load_perceptual_loss

CPU = torch.device("cpu")
# The output channels of each convolution in torchvision's vgg19, by layer index.
CONV_CHANNELS = {0: 64, 2: 64, 5: 128, 7: 128, 10: 256, 12: 256, 14: 256, 16: 256}
CONV_CHANNELS |= dict.fromkeys((19, 21, 23, 25, 28), 512)


@pytest.fixture(scope="module")
def vgg_state_dict():
    torch.manual_seed(0)
    state_dict = {"head.fc.bias": torch.zeros(9)}
    in_channels = 3
    for index, out_channels in CONV_CHANNELS.items():
        weight = torch.randn(out_channels, in_channels, 3, 3) / (4 * in_channels) ** 0.5
        state_dict[f"features.{index}.weight"] = weight
        state_dict[f"features.{index}.bias"] = torch.randn(out_channels) / 10
        in_channels = out_channels
    return state_dict


def compute_expected_loss(state_dict, image_pair):
    """Evaluate equation 13 of the RSHazeDiff paper on a batch of two images."""
    mean = torch.tensor([0.485, 0.456, 0.406])[:, None, None]
    std = torch.tensor([0.229, 0.224, 0.225])[:, None, None]
    loss_weights = {0: 1 / 32, 5: 1 / 16, 10: 1 / 8, 19: 1 / 4, 28: 1}
    x = (image_pair - mean) / std
    loss = 0
    for index in CONV_CHANNELS:
        if index in (5, 10, 19, 28):
            x = F.max_pool2d(x, 2)
        weight = state_dict[f"features.{index}.weight"]
        bias = state_dict[f"features.{index}.bias"]
        x = F.conv2d(x, weight, bias, padding=1).relu()
        loss += loss_weights.get(index, 0) * (x[0] - x[1]).abs().mean()
    return loss


@pytest.mark.parametrize("source", ["vgg19.safetensors", "vgg19.pth", VGG19_REPOSITORY_ID])
def test_loss_matches_paper_for_each_weights_source(source, vgg_state_dict, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    if source.endswith(".pth"):
        torch.save(vgg_state_dict, source)
    else:
        save_file(vgg_state_dict, "vgg19.safetensors")
    hub_files = {(VGG19_REPOSITORY_ID, "model.safetensors"): "vgg19.safetensors"}
    monkeypatch.setattr("huggingface_hub.hf_hub_download", lambda *key: hub_files[key])
    image_pair = torch.rand(2, 3, 16, 16)
    perceptual_loss = load_perceptual_loss.__wrapped__(source, CPU)  # bypasses the cache
    loss = perceptual_loss(*image_pair.split(1))
    torch.testing.assert_close(loss, compute_expected_loss(vgg_state_dict, image_pair))


def test_missing_weights_file_is_rejected(tmp_path):
    with pytest.raises(WeightsError, match=r"set network\.vgg19"):
        load_perceptual_loss(str(tmp_path / "absent.pth"), CPU)


def test_weights_of_another_architecture_are_rejected(tmp_path):
    path = tmp_path / "other.safetensors"
    save_file({"conv1.weight": torch.zeros(1)}, path)
    with pytest.raises(WeightsError, match="does not contain VGG-19"):
        load_perceptual_loss(str(path), CPU)
