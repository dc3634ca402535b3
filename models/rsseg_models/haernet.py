"""HAE-RNet (Remote Sensing 2023, 15(21), 5148). Without its edge branch and ASPP it is Res-UNet."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from rsseg_models.layers import ECA, cbr, conv, up
from rsseg_models.network import Network

EDGE_WIDTH = 8


def preactivated(inputs: int, outputs: int, stride: int = 1) -> nn.Sequential:
    return nn.Sequential(nn.BatchNorm2d(inputs), nn.ReLU(inplace=True), conv(inputs, outputs, 3, stride))


class Projection(nn.Conv2d):
    """A 1×1 convolution. oneDNN's gradient of a narrow, strided one corrupts memory, so training slices first."""

    def forward(self, x: Tensor) -> Tensor:
        step = self.stride[0]
        return F.conv2d(x[..., ::step, ::step], self.weight, self.bias) if self.training else super().forward(x)


class Residual(nn.Module):
    """A residual unit. The stem reads the image itself, so it starts without norm and activation."""

    def __init__(self, inputs: int, outputs: int, stride: int = 1, *, stem: bool = False) -> None:
        super().__init__()
        first = conv(inputs, outputs, 3) if stem else preactivated(inputs, outputs, stride)
        self.body = nn.Sequential(first, preactivated(outputs, outputs))
        self.shortcut = nn.Sequential(Projection(inputs, outputs, 1, stride), nn.BatchNorm2d(outputs))

    def forward(self, x: Tensor) -> Tensor:
        return self.body(x) + self.shortcut(x)


class EdgeBranch(nn.Module):
    """Five ECA and convolution stages, each giving a one-channel map, at strides 1 to 16."""

    def __init__(self, in_channels: int) -> None:
        super().__init__()
        self.stages = nn.ModuleList(
            nn.Sequential(ECA(inputs), cbr(inputs, EDGE_WIDTH, 3, stride=stride), cbr(EDGE_WIDTH, EDGE_WIDTH, 3))
            for inputs, stride in [(in_channels, 1)] + [(EDGE_WIDTH, 2)] * 4
        )
        self.maps = nn.ModuleList(conv(EDGE_WIDTH, 1) for _ in self.stages)

    def forward(self, x: Tensor) -> list[Tensor]:
        edges = []
        for stage, to_map in zip(self.stages, self.maps, strict=True):
            x = stage(x)
            edges.append(to_map(x).sigmoid())
        return edges


class ASPP(nn.Module):
    """The bridge: dilation rates 1, 3 and 5, weighed by ECA."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        branch = outputs // 4
        self.activate = nn.Sequential(nn.BatchNorm2d(inputs), nn.ReLU(inplace=True))
        self.branches = nn.ModuleList(cbr(inputs, branch, 3, dilation=rate) for rate in (1, 3, 5))
        self.merge = nn.Sequential(ECA(3 * branch), conv(3 * branch, outputs), preactivated(outputs, outputs))

    def forward(self, x: Tensor) -> Tensor:
        x = self.activate(x)
        return self.merge(torch.cat([branch(x) for branch in self.branches], 1))


def _beside(x: Tensor, edges: Tensor) -> Tensor:
    """A one-channel map has no layout of its own, and would take the joined map out of channels-last."""
    joined = torch.cat([x, edges], 1)
    return joined.contiguous(memory_format=torch.channels_last) if x.stride(1) == 1 else joined


class HAERNet(Network):
    multiple = 16

    def __init__(self, in_channels: int, classes: int, width: int = 64, edge: bool = True, aspp: bool = True) -> None:
        super().__init__()
        self.short_sighted = aspp  # In a small crop, its dilated convolutions see mostly padding.
        widths = [width << level for level in range(5)]
        joined = [c + edge for c in widths]
        self.edge = EdgeBranch(in_channels) if edge else None
        self.down = nn.ModuleList([Residual(in_channels, width, stem=True)])
        self.down.extend(Residual(joined[level], widths[level + 1], 2) for level in range(4))
        top = widths[-1]
        self.bridge = (
            ASPP(joined[-1], top) if aspp else nn.Sequential(preactivated(joined[-1], top), preactivated(top, top))
        )
        self.decoder = nn.ModuleList(Residual(widths[j + 1] + joined[j], widths[j]) for j in (3, 2, 1, 0))
        self.last = preactivated(width, width)
        self.head = conv(width, classes)
        for layer in self.modules():
            if isinstance(layer, nn.Conv2d):
                nn.init.xavier_uniform_(layer.weight)

    def coarse(self, x: Tensor) -> Tensor:
        edges = self.edge(x) if self.edge else []
        skips = []
        for level, unit in enumerate(self.down):
            x = _beside(unit(x), edges[level]) if edges else unit(x)
            skips.append(x)
        x = self.bridge(skips.pop())
        for unit, skip in zip(self.decoder, reversed(skips), strict=True):
            x = unit(torch.cat([up(x, skip), skip], 1))
        return self.head(self.last(x))

    def edge_maps(self, x: Tensor) -> Tensor:
        """The five edge maps, enlarged to the input's size."""
        if not self.edge:
            raise ValueError("This network was built without its edge branch.")
        return torch.cat([up(edges, x) for edges in self.edge(x)], 1)
