"""Small layers that both papers use."""

import math

from torch import Tensor, nn
from torch.nn import functional as F


def conv(inputs: int, outputs: int, kernel: int = 1, stride: int = 1) -> nn.Conv2d:
    return nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2)


def cbr(
    inputs: int, outputs: int, kernel: int = 1, *, stride: int = 1, dilation: int = 1, groups: int = 1
) -> nn.Sequential:
    """Convolution, batch norm, ReLU."""
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2 * dilation, dilation, groups, bias=False),
        nn.BatchNorm2d(outputs),
        nn.ReLU(inplace=True),
    )


def double_cbr(inputs: int, outputs: int) -> nn.Sequential:
    return nn.Sequential(cbr(inputs, outputs, 3), cbr(outputs, outputs, 3))


def up(x: Tensor, like: Tensor) -> Tensor:
    """Enlarge bilinearly to the size of `like`."""
    return F.interpolate(x, like.shape[-2:], mode="bilinear")


class ECA(nn.Module):
    """Efficient channel attention (Wang et al. 2020), with the adaptive kernel size, but at least 3."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        kernel = max(3, int((math.log2(channels) + 1) / 2) | 1)
        self.conv = nn.Conv1d(1, 1, kernel, padding=kernel // 2, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        return x * self.conv(x.mean((2, 3))[:, None]).sigmoid()[:, 0, :, None, None]
