"""Scalar losses between a prediction and a target, both (batch, bands, height, width)."""

import torch
from torch import Tensor


def compute_fourier_loss(prediction: Tensor, target: Tensor) -> Tensor:
    """Return the L1 distance between the 2-D Fourier transforms of `prediction` and `target`.

    The transform is orthonormal, so the magnitude of the loss is independent of the crop size.
    """
    error = (prediction - target).float()
    spectrum = torch.fft.rfft2(error, norm="ortho")
    return torch.view_as_real(spectrum).abs().mean()


def compute_rms_loss(prediction: Tensor, target: Tensor) -> Tensor:
    """Return the batch mean of each image's RMSE plus the RMSE of its horizontal differences.

    Without the second term, brightness errors would dominate contrast errors. Unlike that of the
    MSE, the gradient does not vanish at small errors, so a network learns to preserve clear images.
    """
    error = prediction - target
    edge_error = error[..., 2:] - error[..., :-2]
    values_per_image = error[0].numel()
    return (_compute_mean_norm(error) + _compute_mean_norm(edge_error)) / values_per_image**0.5


def _compute_mean_norm(images: Tensor) -> Tensor:
    return torch.linalg.vector_norm(images.flatten(1), dim=1).mean()
