"""A light relative of CFENet, made only of what 8-bit CPU kernels run fast: convolutions, sums and enlargement."""

from collections.abc import Sequence

from torch import Tensor, nn
from torch.nn import functional as F

from rsseg_models.encoder import Encoder
from rsseg_models.layers import cbr, conv, up
from rsseg_models.network import Network
from rsseg_models.pyramid import WPPM


class CFENetLite(Network):
    """`blocks` keeps that many residual blocks of each ResNet-18 stage.

    `pixel` adds a classifier of each pixel's own spectrum, for imagery whose objects are a few pixels wide.
    """

    def __init__(
        self, in_channels: int, classes: int, blocks: Sequence[int] = (1, 1, 2, 1), pixel: bool = False
    ) -> None:
        super().__init__()
        self.stride = 1 if pixel else 4
        self.encoder = Encoder("resnet18", in_channels)
        for stage, count in enumerate(blocks, 1):
            del self.encoder.body[f"layer{stage}"][count:]
        widths = [(128, 64), (64, 64), (64, 32)]  # in and out, at strides 16, 8 and 4
        self.context = WPPM(512, 64, 128)
        skips = self.encoder.channels[-2::-1]
        self.laterals = nn.ModuleList(cbr(skip, c)[:2] for skip, (c, _) in zip(skips, widths, strict=True))
        self.stages = nn.ModuleList(cbr(inputs, outputs, 3) for inputs, outputs in widths)
        self.head = conv(32, classes)
        self.pixel = nn.Sequential(cbr(in_channels, 32), cbr(32, 32), conv(32, classes)) if pixel else None

    def coarse(self, x: Tensor) -> Tensor:
        *skips, top = self.encoder(x)
        decoded = self.context(top)
        for lateral, stage, skip in zip(self.laterals, self.stages, reversed(skips), strict=True):
            decoded = stage(F.relu(lateral(skip) + up(decoded, skip)))
        logits = self.head(decoded)
        return up(logits, x) + self.pixel(x) if self.pixel else logits
