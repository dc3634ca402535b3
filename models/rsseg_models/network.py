"""What every network offers to training and to the window engine."""

from torch import Tensor, nn
from torch.nn import functional as F


class Network(nn.Module):
    """Subclasses write `coarse`. The engine blends those logits before it enlarges them, which is cheaper."""

    stride = 1  # input pixels per logit
    multiple = 32  # `coarse` takes sides that are multiples of this
    short_sighted = False  # It loses accuracy in windows far larger than its training crops.

    def coarse(self, x: Tensor) -> Tensor:
        raise NotImplementedError

    def forward(self, x: Tensor) -> Tensor:
        height, width = x.shape[-2:]
        if height % self.multiple or width % self.multiple:
            x = F.pad(x, (0, -width % self.multiple, 0, -height % self.multiple), mode="replicate")
        logits = self.coarse(x)
        if self.stride > 1:
            logits = F.interpolate(logits, scale_factor=self.stride, mode="bilinear")
        return logits[..., :height, :width]


class Plain(Network):
    """Any module that gives one logit per input pixel."""

    def __init__(self, module: nn.Module) -> None:
        super().__init__()
        self.module = module

    def coarse(self, x: Tensor) -> Tensor:
        logits: Tensor = self.module(x)
        if logits.shape[-2:] != x.shape[-2:]:
            raise ValueError(
                f"The network turns {tuple(x.shape[-2:])} pixels into {tuple(logits.shape[-2:])}. "
                "It must keep the size: pad its convolutions."
            )
        return logits
