"""The published networks are replaced by mocks: these tests cover only the adapters."""

import sys
from urllib.error import URLError

import numpy as np
import pytest
import torch
from torchmetrics.image import fid

from tests.quality.imagery import (
    add_gray_haze,
    generate_texture,
)
from tests.quality.metrics.mock_networks import MockInception, install_mock_networks
from unhaze.errors import UsageError, WeightsError
from unhaze.quality.metrics import Inception, Lpips, frechet_distance


def test_lpips_scores_pairs_independently_and_is_nan_with_nodata(monkeypatch):
    install_mock_networks(monkeypatch)
    lpips, clear = Lpips(), generate_texture()
    assert lpips(add_gray_haze(clear), clear) == pytest.approx(
        np.abs(add_gray_haze(clear) - clear).mean()
    )
    assert lpips(clear, clear) == 0
    clear[0, 0, 0] = np.nan
    assert np.isnan(lpips(clear, clear))


def test_fid_matches_torchmetrics(monkeypatch):
    install_mock_networks(monkeypatch)
    inception, oracle = Inception(), fid.FrechetInceptionDistance(MockInception())
    pairs = [
        (add_gray_haze(generate_texture(seed=seed)), generate_texture(seed=seed + 20))
        for seed in range(8)
    ]
    for images, real in zip(zip(*pairs, strict=True), (False, True), strict=True):
        oracle.update(torch.tensor(np.rint(np.stack(images) * 255)).byte(), real)
    score = frechet_distance([inception(*pair) for pair in pairs])
    assert score == pytest.approx(oracle.compute().item(), rel=1e-8)


def test_fid_is_exact_with_fewer_images_than_features():
    features = np.random.default_rng(0).normal(size=(5, 64))
    assert frechet_distance([np.stack([x, x + 1]) for x in features]) == pytest.approx(64)


def test_missing_extra_is_reported(monkeypatch):
    monkeypatch.setitem(sys.modules, "torchmetrics.image.lpip", None)
    with pytest.raises(UsageError, match="perceptual"):
        Lpips()


def test_failed_download_raises_weights_error(monkeypatch, capsys):
    def fail_download(**_):
        print("Downloading")
        raise URLError("no route")

    install_mock_networks(monkeypatch, fail_download)
    with pytest.raises(WeightsError, match=r"no route.*TORCH_HOME"):
        Inception()
    assert not capsys.readouterr().out
