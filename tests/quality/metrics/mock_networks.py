"""Replacements for the pretrained networks of LPIPS and FID, which need a download."""

import torch
from torchmetrics.image import fid, lpip


class MockLpips(torch.nn.Module):
    def __init__(self, net):
        super().__init__()
        assert net == "alex"

    def forward(self, x, y, normalize):
        assert normalize
        return (x - y).abs().mean(dim=(1, 2, 3), keepdim=True)


class MockInception(torch.nn.Module):
    num_features = 3

    def __init__(self, **_):
        super().__init__()

    def forward(self, images):
        assert images.dtype == torch.uint8
        return images.double().mean(dim=(2, 3))


def install_mock_networks(monkeypatch, inception=MockInception):
    monkeypatch.setattr(lpip, "_TORCHVISION_AVAILABLE", True)
    monkeypatch.setattr(lpip, "_NoTrainLpips", MockLpips)
    monkeypatch.setattr(fid, "_TORCH_FIDELITY_AVAILABLE", True)
    monkeypatch.setattr(fid, "NoTrainInceptionV3", inception)
