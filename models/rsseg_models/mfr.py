"""CFENet's multiscale feature refinement block; eqs. 16 to 20."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from rsseg_models.haar import HaarConv
from rsseg_models.layers import conv, up


class GA(nn.Module):
    """The gated unit, shaped like MambaOut's Gated CNN block (Yu and Wang 2025)."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        hidden = 8 * channels // 3
        self.norm = nn.LayerNorm(channels, eps=1e-6)
        self.gate = conv(channels, hidden)
        self.plain = conv(channels, hidden - channels)
        self.spatial = nn.Sequential(conv(channels, channels), nn.Conv2d(channels, channels, 7, 1, 3, groups=channels))
        self.project = conv(hidden, channels)
        for layer in self.modules():
            if isinstance(layer, nn.Conv2d):
                nn.init.trunc_normal_(layer.weight, std=0.02)
                nn.init.zeros_(layer.get_parameter("bias"))

    def forward(self, q: Tensor) -> Tensor:
        x = self.norm(q.permute(0, 2, 3, 1)).permute(0, 3, 1, 2)
        return q + self.project(F.gelu(self.gate(x)) * torch.cat([self.plain(x), self.spatial(x)], 1))


class MFR(nn.Module):
    """With `folded` set, adjoining linear layers are multiplied out first: the same function for a third less work."""

    folded = True

    def __init__(self, inputs: int, channels: int, kernel: int = 3) -> None:
        super().__init__()
        if kernel % 2 == 0:
            raise ValueError(f"MFR's kernel size must be odd, not {kernel}.")
        self.wide, self.point = conv(inputs, channels, kernel), conv(inputs, channels)
        self.haar, self.haar_norm = HaarConv(2 * channels, channels), nn.BatchNorm2d(channels)
        self.inner = conv(channels, channels)
        self.inner_wide, self.inner_point = conv(channels, channels, kernel), conv(channels, channels)
        self.fc1, self.fc2 = conv(2 * channels, channels), conv(2 * channels, channels)
        self.join = conv(2 * channels, channels)
        self.restore = conv(channels + inputs, channels)
        self.ga, self.norm = GA(channels), nn.BatchNorm2d(channels)

    def forward(self, x: Tensor) -> Tensor:
        m1 = F.relu6(self.haar_norm(self._descend(x)))
        t = self.inner(m1)
        m2 = torch.cat([self.inner_wide(t), self.inner_point(t)], 1)
        m3 = F.relu6(self.fc1(m2)) * self.fc2(m2)
        return F.relu6(self.norm(self.ga(self._ascend(torch.cat([m1, m3], 1), x))))

    def _descend(self, x: Tensor) -> Tensor:
        if not self.folded:
            return self.haar(torch.cat([self.wide(x), self.point(x)], 1))
        channels, radius = self.wide.out_channels, self.wide.kernel_size[0] // 2
        cell = self.haar.kernel().permute(2, 3, 0, 1)  # 2×2 positions, each a matrix over [wide, point]
        wide = (cell[..., :channels] @ self.wide.weight.flatten(1)).reshape(4, *self.wide.weight.shape)
        point = (cell[..., channels:] @ self.point.weight.flatten(1)).permute(2, 3, 0, 1)
        kernel = F.pad(point, (radius,) * 4)
        for position, (row, column) in enumerate([(0, 0), (0, 1), (1, 0), (1, 1)]):
            kernel = kernel + F.pad(wide[position], (column, 1 - column, row, 1 - row))
        biases = torch.cat([self.wide.get_parameter("bias"), self.point.get_parameter("bias")])
        bias = (cell.sum((0, 1)) * biases).sum(1) + self.haar.get_parameter("bias")
        kernel = kernel.reshape(channels, self.wide.in_channels, 2 * radius + 2, 2 * radius + 2)  # so ONNX knows it
        return F.conv2d(x, kernel, bias, stride=2, padding=radius)

    def _ascend(self, m: Tensor, x: Tensor) -> Tensor:
        if not self.folded:
            return self.restore(torch.cat([up(self.join(m), x), x], 1))
        channels = self.join.out_channels
        of_m, of_x = self.restore.weight[:, :channels].flatten(1), self.restore.weight[:, channels:]
        kernel = (of_m @ self.join.weight.flatten(1)).reshape(channels, 2 * channels, 1, 1)
        bias = (of_m * self.join.get_parameter("bias")).sum(1) + self.restore.get_parameter("bias")
        return F.conv2d(x, of_x, bias) + up(F.conv2d(m, kernel), x)
