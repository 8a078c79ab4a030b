"""Random scan inputs, and the comparison with the float64 reference that each backend must pass."""

import torch

from unhaze.nn.scan import reference_scan

RESULT_NAMES = "y", "grad_x", "grad_delta", "grad_a", "grad_b", "grad_c", "grad_d"


def generate_scan_inputs(
    batch_size, length, channel_count, state_count, dtype=torch.float32, device="cpu"
):
    """Return x, delta, a, b, c and d. As under autocast, a and d stay float32."""
    generator = torch.Generator().manual_seed(length * channel_count + state_count)

    def sample_normal(*shape):
        return torch.randn(shape, generator=generator)

    x = sample_normal(batch_size, length, channel_count)
    delta = 2 * sample_normal(batch_size, length, channel_count) - 4
    b = sample_normal(batch_size, length, state_count)
    c = sample_normal(batch_size, length, state_count)
    a = -sample_normal(channel_count, state_count).exp()
    d = sample_normal(channel_count)
    inputs = x.to(dtype), delta.to(dtype), a, b.to(dtype), c.to(dtype), d
    return [tensor.to(device) for tensor in inputs]


def generate_output_gradient(y):
    """Return a seeded gradient, rounded to bfloat16 so that it is identical in every dtype."""
    gradient = torch.randn(y.shape, generator=torch.Generator().manual_seed(0))
    return gradient.bfloat16().to(y)


def compute_output_and_gradients(operation, inputs):
    leaves = [tensor.detach().requires_grad_() for tensor in inputs]
    y = operation(*leaves)
    return [y, *torch.autograd.grad(y, leaves, generate_output_gradient(y))]


def assert_results_match_reference(results, inputs):
    float64_inputs = [tensor.cpu().double() for tensor in inputs]
    expected_results = compute_output_and_gradients(reference_scan, float64_inputs)
    templates = [inputs[0], *inputs]
    comparisons = zip(RESULT_NAMES, results, expected_results, templates, strict=True)
    for name, actual, expected, template in comparisons:
        assert (actual.dtype, actual.shape) == (template.dtype, template.shape), name
        tolerance = 1e-4 if actual.dtype == torch.float32 else 1e-2
        max_error = (actual.cpu().double() - expected).abs().max()
        assert max_error <= tolerance * expected.abs().max() + 1e-6, name


def assert_scan_matches_reference(scan, inputs):
    assert_results_match_reference(compute_output_and_gradients(scan, inputs), inputs)
