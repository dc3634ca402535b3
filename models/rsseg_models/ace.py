"""CFENet's ACE module: SAFB, then RCM, then ECA."""

import torch
from torch import Tensor, nn

from rsseg_models.layers import ECA, cbr, conv, up

STRIP = 11


class SAFB(nn.Module):
    """Spatial attention that mixes the decoder's map with the skip."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.attention = conv(4, 1, 7)
        self.mix = cbr(channels, channels, 3)

    def forward(self, decoded: Tensor, skip: Tensor) -> Tensor:
        decoded = up(decoded, skip)
        pooled = [part for x in (decoded, skip) for part in (x.amax(1, keepdim=True), x.mean(1, keepdim=True))]
        alpha = self.attention(torch.cat(pooled, 1)).sigmoid()
        return self.mix(skip + alpha * (decoded - skip)) + (decoded + skip)


class RCM(nn.Module):
    """The rectangular self-calibration module (Ni et al. 2024); eqs. 12 to 15."""

    def __init__(self, channels: int, gamma: float) -> None:
        super().__init__()
        self.strips = nn.Sequential(
            nn.Conv2d(channels, channels, (1, STRIP), padding=(0, STRIP // 2), groups=channels),
            nn.BatchNorm2d(channels),
            nn.ReLU(inplace=True),
            nn.Conv2d(channels, channels, (STRIP, 1), padding=(STRIP // 2, 0), groups=channels),
        )
        self.local = nn.Conv2d(channels, channels, 3, padding=1, groups=channels)
        self.norm = nn.BatchNorm2d(channels)
        self.mlp = nn.Sequential(conv(channels, 2 * channels), nn.GELU(), conv(2 * channels, channels))
        self.gamma = nn.Parameter(torch.full((channels,), gamma))

    def forward(self, x: Tensor) -> Tensor:
        axes = x.mean(3, keepdim=True) + x.mean(2, keepdim=True)
        beta = self.strips(axes.contiguous(memory_format=torch.channels_last)).sigmoid()
        return x + self.mlp(self.norm(beta * self.local(x))) * self.gamma.to(x.dtype)[:, None, None]


class ACE(nn.Module):
    def __init__(self, channels: int, gamma: float) -> None:
        super().__init__()
        self.safb, self.rcm, self.eca = SAFB(channels), RCM(channels, gamma), ECA(channels)

    def forward(self, decoded: Tensor, skip: Tensor) -> Tensor:
        return self.eca(self.rcm(self.safb(decoded, skip)))
