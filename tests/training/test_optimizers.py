"""Muon against its definition, and the learning-rate schedules."""

from copy import deepcopy

import pytest
import torch
from torch import nn

from unhaze.training.optimizers import Muon, build_optimizers, compute_learning_rate
from unhaze.training.recipe import TrainingConfig

# Equal shapes, a tall and a wide matrix, and convolutions that flatten to the first shape.
SHAPES = [(8, 72), (8, 72), (40, 12), (40, 12), (12, 40), (8, 8, 3, 3), (8, 72, 1, 1)]


def create_parameters():
    torch.manual_seed(0)
    parameters = [nn.Parameter(torch.randn(shape)) for shape in SHAPES]
    parameters[5].data = parameters[5].data.to(memory_format=torch.channels_last)
    return parameters


def assign_random_gradients(parameters):
    for index, parameter in enumerate(parameters):
        parameter.grad = torch.randn_like(parameter) * 10.0 ** (index - 3)


def orthogonalize_by_svd(matrix):
    """Apply the Newton-Schulz polynomial to the singular values, in float64."""
    u, singular_values, vh = torch.linalg.svd(matrix.double(), full_matrices=False)
    s = singular_values / singular_values.norm()
    for _ in range(5):
        s = 3.4445 * s - 4.7750 * s**3 + 2.0315 * s**5
    return (u * s @ vh).float()


def test_muon_matches_per_matrix_svd_reference():
    parameters = create_parameters()
    expected = [parameter.detach().clone() for parameter in parameters]
    momenta = [torch.zeros_like(parameter) for parameter in parameters]
    optimizer = Muon(parameters, lr=0.1, weight_decay=0.2)
    for frozen_index in (None, 1, 2, None):
        assign_random_gradients(parameters)
        if frozen_index is not None:
            parameters[frozen_index].grad = None
        optimizer.step()
        for index, parameter in enumerate(parameters):
            if index == frozen_index:
                continue
            momenta[index] = 0.95 * momenta[index] + 0.05 * parameter.grad
            nesterov = (0.95 * momenta[index] + 0.05 * parameter.grad).flatten(1)
            update = orthogonalize_by_svd(nesterov) * 0.2 * max(nesterov.shape) ** 0.5
            expected[index] = 0.98 * expected[index] - 0.1 * update.reshape(parameter.shape)
        torch.testing.assert_close(parameters, expected, rtol=0, atol=1e-5)


def test_muon_update_has_flat_spectrum():
    torch.manual_seed(0)
    parameter = nn.Parameter(torch.zeros(24, 100))
    parameter.grad = torch.randn(24, 100) * torch.logspace(-1, 0, 24)[:, None]
    Muon([parameter], lr=0.5, weight_decay=0).step()
    singular_values = torch.linalg.svdvals(parameter.detach())
    assert 0.6 < singular_values.min() < singular_values.max() < 1.25


def test_muon_leaves_parameter_with_zero_gradient_unchanged():
    parameters = create_parameters()
    expected = deepcopy(parameters[0])
    assign_random_gradients(parameters)
    parameters[0].grad.zero_()
    Muon(parameters, lr=0.1, weight_decay=0).step()
    assert torch.equal(parameters[0], expected)


def test_muon_batches_equal_shapes_and_reuses_buffers():
    parameters = create_parameters()
    assign_random_gradients(parameters)
    optimizer = Muon(parameters, lr=0.1, weight_decay=0.1)
    optimizer.step()
    with torch.profiler.profile(profile_memory=True) as profiler:
        optimizer.step()
    events = profiler.events()
    assert sum(event.name == "aten::bmm" for event in events) == 3 * 5
    # torch wraps each Python scalar in a tensor of at most 8 bytes.
    assert max(event.self_cpu_memory_usage for event in events) <= 8


def test_muon_receives_only_wide_dense_weights():
    network = nn.Sequential(
        nn.Conv2d(3, 16, 3), nn.Conv2d(16, 16, 3), nn.Conv2d(16, 16, 3, groups=2), nn.Linear(8, 8)
    )
    adam, muon = build_optimizers(network, TrainingConfig(optimizer="muon"))
    muon_ids = list(map(id, muon.param_groups[0]["params"]))
    assert muon_ids == [id(network[1].weight), id(network[3].weight)]
    assert len(adam.param_groups[0]["params"]) == 6
    assert len(build_optimizers(network, TrainingConfig(optimizer="adam"))) == 1


@pytest.mark.parametrize(
    ("schedule", "expected"),
    [("cosine", [0.02, 0.75, 0]), ("linear", [0.02, 2 / 3, 0]), ("constant", [0.02, 1, 1])],
)
def test_learning_rate_warms_up_then_follows_schedule(schedule, expected):
    config = TrainingConfig(learning_rate=1.0, schedule=schedule, warmup=0.1)
    actual = [compute_learning_rate(config, progress) for progress in (0, 1 / 3, 1)]
    assert actual == pytest.approx(expected)
