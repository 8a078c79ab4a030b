"""The methods. Each network is a plain torch module, imported on first use."""

from typing import TYPE_CHECKING

from unhaze.common.lazy_import import create_lazy_exports

if TYPE_CHECKING:
    from unhaze.models.hdmba.network import HDMba as HDMba
    from unhaze.models.rshazediff.network import RSHazeDiff as RSHazeDiff
    from unhaze.models.veil.network import VeilNet as VeilNet
    from unhaze.models.wavediff_r.network import WaveDiffR as WaveDiffR

__getattr__, __dir__ = create_lazy_exports(
    __name__,
    {
        "HDMba": "hdmba.network",
        "RSHazeDiff": "rshazediff.network",
        "VeilNet": "veil.network",
        "WaveDiffR": "wavediff_r.network",
    },
)
