"""The two papers' baselines."""

import torch
from torch import Tensor, nn

from rsseg_models.encoder import Encoder
from rsseg_models.haernet import HAERNet
from rsseg_models.layers import conv, double_cbr, up
from rsseg_models.network import Network


class UNet(Network):
    """A U-Net over any timm encoder. It ends at the encoder's finest map, `width` channels wide."""

    def __init__(self, in_channels: int, classes: int, encoder: str = "resnet18", width: int = 32) -> None:
        super().__init__()
        self.encoder = Encoder(encoder, in_channels, finest=1)
        self.stride = self.encoder.strides[0]
        *skips, channels = self.encoder.channels
        self.decoder = nn.ModuleList()
        for level, skip in reversed(list(enumerate(skips))):
            self.decoder.append(double_cbr(channels + skip, width << level))
            channels = width << level
        self.head = conv(width, classes)

    def coarse(self, x: Tensor) -> Tensor:
        *skips, x = self.encoder(x)
        for unit, skip in zip(self.decoder, reversed(skips), strict=True):
            x = unit(torch.cat([up(x, skip), skip], 1))
        return self.head(x)


def resunet(in_channels: int, classes: int, width: int = 64) -> HAERNet:
    return HAERNet(in_channels, classes, width, edge=False, aspp=False)
