import torch
import torch.nn.functional as F
from mambapy.mamba import MambaBlock, MambaConfig

from unhaze.nn.mamba import SelectiveSSM


def test_selective_ssm_matches_mambapy():
    torch.manual_seed(0)
    reference = MambaBlock(MambaConfig(d_model=20, n_layers=1))
    ssm = SelectiveSSM(40, rank=2)
    weights = reference.x_proj.weight.split([2, 16, 16])
    for layer, weight in zip((ssm.to_rank, ssm.to_b, ssm.to_c), weights, strict=True):
        layer.load_state_dict({"weight": weight})
    ssm.to_delta.load_state_dict(reference.dt_proj.state_dict())
    x = torch.randn(2, 30, 40)
    torch.testing.assert_close(ssm(x), reference.ssm(x, z=None), rtol=1e-4, atol=1e-5)


def test_initial_step_sizes_are_log_uniform():
    torch.manual_seed(0)
    step_sizes = F.softplus(SelectiveSSM(4000, rank=1).to_delta.bias)
    quantiles = step_sizes.log10().quantile(torch.linspace(0, 1, 5))
    torch.testing.assert_close(quantiles, torch.linspace(-3, -1, 5), rtol=0, atol=0.05)
