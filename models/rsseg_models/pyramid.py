"""Context modules for the coarsest feature map."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from rsseg_models.haar import hwd
from rsseg_models.layers import cbr, up


class WPPM(nn.Module):
    """CFENet's wavelet pyramid pooling module."""

    def __init__(self, inputs: int, middle: int, outputs: int) -> None:
        super().__init__()
        self.reduce = cbr(inputs, middle)[:2]
        self.halvings = nn.ModuleList(hwd(middle, middle) for _ in range(3))
        self.scales = cbr(3 * middle, 3 * middle, 3, groups=3)
        self.merge = nn.Conv2d(4 * middle, outputs, 1, bias=False)
        self.shortcut = nn.Conv2d(inputs, outputs, 1, bias=False)
        self.norm = nn.BatchNorm2d(outputs)

    def forward(self, x: Tensor) -> Tensor:
        z = first = self.reduce(x)
        levels = []
        for halve in self.halvings:
            z = halve(z)
            levels.append(first + up(z, first))
        merged = self.merge(torch.cat([self.scales(torch.cat(levels, 1)), first], 1))
        return F.relu(self.norm(merged + self.shortcut(x)))


def _unit(inputs: int, outputs: int, kernel: int = 1, groups: int = 1) -> nn.Sequential:
    convolution = nn.Conv2d(inputs, outputs, kernel, padding=kernel // 2, groups=groups, bias=False)
    return nn.Sequential(nn.BatchNorm2d(inputs), nn.ReLU(inplace=True), convolution)


class PAPPM(nn.Module):
    """PIDNet's parallel aggregation pyramid pooling, which the paper's Table 8 compares with WPPM."""

    def __init__(self, inputs: int, middle: int, outputs: int) -> None:
        super().__init__()
        self.direct = _unit(inputs, middle)
        self.pooled = nn.ModuleList(_unit(inputs, middle) for _ in range(4))
        self.scales = _unit(4 * middle, 4 * middle, 3, groups=4)
        self.merge = _unit(5 * middle, outputs)
        self.shortcut = _unit(inputs, outputs)

    def forward(self, x: Tensor) -> Tensor:
        direct = self.direct(x)
        pools = [F.avg_pool2d(x, 2 * step + 1, step, step) for step in (2, 4, 8)] + [x.mean((2, 3), keepdim=True)]
        levels = [direct + up(unit(pool), x) for unit, pool in zip(self.pooled, pools, strict=True)]
        return self.merge(torch.cat([direct, self.scales(torch.cat(levels, 1))], 1)) + self.shortcut(x)
