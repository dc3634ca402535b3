"""CFENet (Remote Sensing 2026, 18(4), 543). Each ablation of the paper is a setting."""

import torch
from torch import Tensor, nn

from rsseg_models.ace import ACE
from rsseg_models.encoder import Encoder
from rsseg_models.freqfusion import FF
from rsseg_models.layers import cbr, conv, double_cbr, up
from rsseg_models.mfr import MFR
from rsseg_models.network import Network
from rsseg_models.pyramid import PAPPM, WPPM


class Concatenate(nn.Module):
    """What stands in for ACE."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.merge = cbr(2 * channels, channels)

    def forward(self, decoded: Tensor, skip: Tensor) -> Tensor:
        return self.merge(torch.cat([up(decoded, skip), skip], 1))


class CFENet(Network):
    stride = 4
    short_sighted = True

    def __init__(
        self,
        in_channels: int,
        classes: int,
        encoder: str = "resnet18",
        width: int = 64,
        wppm: bool = True,
        pappm: bool = False,
        ff: bool = True,
        offsets: bool = True,
        ace: bool = True,
        gamma: float = 1e-6,
        mfr: bool = True,
        mfr_kernel: int = 3,
        mfr_depth: int = 2,
    ) -> None:
        super().__init__()
        self.encoder = Encoder(encoder, in_channels)
        widths = [width << level for level in range(4)]
        self.laterals = nn.ModuleList(
            nn.Identity() if given == wanted else cbr(given, wanted)
            for given, wanted in zip(self.encoder.channels, widths, strict=True)
        )
        top, steps = widths[-1], widths[-2::-1]
        self.context = PAPPM(top, 96, top) if pappm else WPPM(top, top // 2, top) if wppm else nn.Identity()
        self.fusions = nn.ModuleList(FF(c, 2 * c, offsets) for c in steps if ff)
        self.reductions = nn.ModuleList(cbr(2 * c, c) for c in steps)
        self.merges = nn.ModuleList(ACE(c, gamma) if ace else Concatenate(c) for c in steps)
        self.stages = nn.ModuleList(
            nn.Sequential(*(MFR(c, c, mfr_kernel) for _ in range(mfr_depth))) if mfr else double_cbr(c, c)
            for c in steps
        )
        self.dropout = nn.Dropout2d(0.1)
        self.head = conv(width, classes)

    def coarse(self, x: Tensor) -> Tensor:
        *skips, top = (lateral(level) for lateral, level in zip(self.laterals, self.encoder(x), strict=True))
        decoded = y = self.context(top)
        for step, skip in enumerate(reversed(skips)):
            y = self.fusions[step](skip, y) if self.fusions else skip
            decoded = self.stages[step](self.merges[step](self.reductions[step](decoded), y))
        return self.head(self.dropout(decoded))
