"""Scores that are computed window by window equal those of the whole image."""

import tracemalloc

import numpy as np
import pytest
import torch

from tests.quality.imagery import (
    add_gray_haze,
    generate_texture,
    run_evaluation,
    write_fade_models,
    write_unscaled_raster,
)
from unhaze.datasets import spooled_scene
from unhaze.nn import similarity
from unhaze.quality import metrics
from unhaze.quality.metric_registry import METRICS
from unhaze.quality.metrics import windows
from unhaze.scene.window import Window

WAVELENGTHS = (490, 560, 665, 842)
STREAMED_METRICS = [name for name, spec in METRICS.items() if spec.max_pixels is None]


def limit_window_size(monkeypatch, size):
    monkeypatch.setattr(windows, "WINDOW_SAMPLES", len(WAVELENGTHS) * size**2)


@pytest.mark.parametrize("has_nodata", [False, True])
def test_windowed_scores_equal_whole_image_scores(tmp_path, monkeypatch, has_nodata):
    clear = generate_texture(301, 397, band_count=4) * 0.3
    hazy = add_gray_haze(clear, 0.85)
    if has_nodata:
        hazy[:, :5, :70] = np.nan
        clear[1, 2, 300] = np.nan
    write_unscaled_raster(tmp_path / "set/hazy/a.tif", hazy, WAVELENGTHS)
    write_unscaled_raster(tmp_path / "set/clear/a.tif", clear, WAVELENGTHS)
    write_fade_models(tmp_path, fog_free_mean=0.0, foggy_mean=1.0)
    arguments = "--method", "dark-channel", "--metrics", ",".join(STREAMED_METRICS)
    arguments += "--fade-models", tmp_path
    expected_rows = run_evaluation(tmp_path / "set", *arguments)["rows"]

    limit_window_size(monkeypatch, 75)
    monkeypatch.setattr("unhaze.pipeline.windows.MAX_FILE_WINDOW_SIZE", 256)
    actual_rows = run_evaluation(tmp_path / "set", *arguments)["rows"]

    for actual, expected in zip(actual_rows, expected_rows, strict=True):
        for name in STREAMED_METRICS:
            assert expected[name] is not None, name
            assert actual[name] == pytest.approx(expected[name], rel=1e-6), name
        for name, curve in expected["bands"].items():
            assert actual["bands"][name] == [pytest.approx(band, rel=1e-6) for band in curve]


@pytest.mark.parametrize("shape", [(16, 90), (37, 23), (190, 203)])
def test_windowed_similarity_equals_training_loss_implementation(monkeypatch, shape):
    limit_window_size(monkeypatch, 20)
    clear = generate_texture(*shape)
    hazy = add_gray_haze(clear)
    x, y = (torch.tensor(image, dtype=torch.float64)[None] for image in (hazy, clear))
    assert metrics.ssim(hazy, clear, 1) == pytest.approx(similarity.ssim(x, y).item(), rel=1e-9)
    expected = similarity.ms_ssim(x, y).item()
    assert metrics.ms_ssim(hazy, clear, 1) == pytest.approx(expected, rel=1e-9)


def test_peak_allocation_does_not_grow_with_image(tmp_path, monkeypatch):
    def split_small_windows(scene, margin, use_swaths):
        return scene.extent.split_into(128, 128)

    limit_window_size(monkeypatch, 128)
    monkeypatch.setattr(spooled_scene, "list_default_windows", split_small_windows)
    monkeypatch.setattr(spooled_scene, "MAX_MEMORY_BYTES", 0)
    monkeypatch.setattr("unhaze.io.readers.raster.MAX_PRELOADED_SAMPLES", 0)
    peaks = []
    for size in (64, 384, 768):  # the first run imports modules and compiles kernels
        directory = tmp_path / str(size)
        for role in ("hazy", "clear"):
            write_unscaled_raster(
                directory / role / "a.tif", generate_texture(size, size, 4), WAVELENGTHS
            )
        if size > 64:
            tracemalloc.start()
        try:
            run_evaluation(directory, "--outputs", directory / "hazy")
            peaks.append(tracemalloc.get_traced_memory()[1])
        finally:
            tracemalloc.stop()
    assert peaks[2] < 1.3 * peaks[1]


def test_downsampled_view_reads_any_window(monkeypatch):
    limit_window_size(monkeypatch, 7)
    image = generate_texture(41, 50)
    view = windows.map_image(image, lambda values: values[:1, ::2, ::2], 1, stride=2)
    assert view.shape == (1, 20, 25)
    np.testing.assert_array_equal(view.read(Window(3, 4, 17, 20)), image[:1, 6:40:2, 8:48:2])
