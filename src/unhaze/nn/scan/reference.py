"""The selective scan in plain PyTorch: its definition, and the backend of other devices."""

import torch
import torch.nn.functional as F
from torch import Tensor


def reference_scan(x: Tensor, delta: Tensor, a: Tensor, b: Tensor, c: Tensor, d: Tensor) -> Tensor:
    """Compute `selective_scan` with a Python loop over the tokens, in at least float32."""
    output_dtype = x.dtype
    dtype = torch.promote_types(output_dtype, torch.float32)
    x, delta, a, b, c, d = (tensor.to(dtype) for tensor in (x, delta, a, b, c, d))
    step = F.softplus(delta)
    state = x.new_zeros(x.shape[0], *a.shape)
    outputs = []
    tokens = zip(step.unbind(1), x.unbind(1), b.unbind(1), c.unbind(1), strict=True)
    for step_t, x_t, b_t, c_t in tokens:
        decay = torch.exp(step_t[..., None] * a)
        input_term = (step_t * x_t)[..., None] * b_t[:, None]
        state = decay * state + input_term
        outputs.append((state * c_t[:, None]).sum(-1))
    y = torch.stack(outputs, dim=1) + d * x
    return y.to(output_dtype)
