"""Frequency-aware feature fusion (Chen et al. 2024), CFENet's FF module."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from rsseg_models.layers import cbr, conv
from rsseg_models.reassembly import Reassembly

COMPRESSED = 64
GROUPS = 4


def _small(layer: nn.Conv2d, std: float = 0.001) -> nn.Conv2d:
    nn.init.normal_(layer.weight, std=std)
    nn.init.zeros_(layer.get_parameter("bias"))
    return layer


class Filter(Reassembly):
    """An adaptive filter: a generator of kernel logits, and reassembly with their Hamming-windowed softmax."""

    log_window: Tensor

    def __init__(self, kernel: int, scale: int) -> None:
        super().__init__(kernel, scale)
        self.generate = _small(conv(COMPRESSED, kernel**2, 3))
        window = torch.hamming_window(kernel, periodic=False)
        self.register_buffer("log_window", torch.outer(window, window).log().flatten(), persistent=False)

    def kernels(self, logits: Tensor) -> Tensor:
        return self.bands((logits.permute(0, 2, 3, 1) + self.log_window).softmax(-1))


class OffsetHead(nn.Module):
    """Direction and gate logits from a map and each pixel's cosine similarity to eight neighbours."""

    def __init__(self, outputs: int) -> None:
        super().__init__()
        self.norm = nn.GroupNorm(COMPRESSED // 8, COMPRESSED)
        self.direction = _small(conv(COMPRESSED + 8, outputs, 3))
        self.gate = _small(conv(COMPRESSED + 8, outputs, 3), std=0)

    def forward(self, x: Tensor) -> Tensor:
        x = self.norm(x)
        weight = torch.cat([self.direction.weight, self.gate.weight])
        bias = torch.cat([self.direction.get_parameter("bias"), self.gate.get_parameter("bias")])
        return F.conv2d(torch.cat([x, similarities(x).to(x.dtype)], 1), weight, bias, padding=1)


def similarities(x: Tensor) -> Tensor:
    """Cosines with the eight neighbours two pixels away, row by row; 0 outside the map."""
    x = x.float()
    unit = x * (x * x).sum(1, keepdim=True).clamp(min=1e-16).rsqrt()
    steps = [(-2, -2), (-2, 0), (-2, 2), (0, -2)]
    earlier = [(unit * _shift(unit, *step)).sum(1, keepdim=True) for step in steps]
    # A cosine is symmetric, so the other four are these, seen from the neighbour.
    later = [_shift(cosine, -down, -right) for cosine, (down, right) in zip(earlier, steps, strict=True)]
    return torch.cat(earlier + later[::-1], 1)


def _shift(x: Tensor, down: int, right: int) -> Tensor:
    return F.pad(x, (-right, right, -down, down))


class Offsets(nn.Module):
    """The offset generator: resamples each channel group of the enlarged map towards similar neighbours."""

    def __init__(self) -> None:
        super().__init__()
        self.fine = OffsetHead(2 * GROUPS)
        self.coarse = OffsetHead(8 * GROUPS)

    def forward(self, values: Tensor, fine: Tensor, coarse: Tensor) -> Tensor:
        _, channels, height, width = values.shape
        logits = (self.fine(fine) + F.pixel_shuffle(self.coarse(coarse), 2)).float()
        offsets = 2 * logits[:, : 2 * GROUPS] * logits[:, 2 * GROUPS :].sigmoid()  # coarse pixels to fine ones
        x = offsets[:, :GROUPS] + torch.arange(width, device=values.device)
        y = offsets[:, GROUPS:] + torch.arange(height, device=values.device)[:, None]
        grid = torch.stack([(2 * x + 1) / width - 1, (2 * y + 1) / height - 1], -1).flatten(0, 1)
        groups = values.reshape(-1, int(channels) // GROUPS, height, width)
        sampled = F.grid_sample(groups.float(), grid, padding_mode="border", align_corners=False)
        return sampled.reshape(-1, int(channels), height, width).to(values.dtype, memory_format=torch.channels_last)


class FreqFusion(nn.Module):
    """Sharpens a fine map and enlarges a coarse one to match it."""

    def __init__(self, fine: int, coarse: int, offsets: bool = True) -> None:
        super().__init__()
        self.compress_fine, self.compress_coarse = conv(fine, COMPRESSED), conv(coarse, COMPRESSED)
        for layer in (self.compress_fine, self.compress_coarse):
            nn.init.xavier_uniform_(layer.weight)
            nn.init.zeros_(layer.get_parameter("bias"))
        self.low = Filter(5, scale=2)  # ALPF
        self.high = Filter(3, scale=1)  # AHPF
        self.offsets = Offsets() if offsets else None

    def forward(self, fine: Tensor, coarse: Tensor) -> tuple[Tensor, Tensor]:
        low, high = self.low, self.high
        f, c = self.compress_fine(fine), self.compress_coarse(coarse)
        e = high.generate(f)
        f = 2 * f - high(f, high.kernels(e))
        a = low.generate(f)
        low_pass = low.kernels(a + low(low.generate(c), low.kernels(a)))
        high_pass = high.kernels(e + low(high.generate(c), low_pass))
        enlarged = low(coarse, low_pass)
        if self.offsets:
            enlarged = self.offsets(enlarged, f, c)
        return 2 * fine - high(fine, high_pass), enlarged


class FF(nn.Module):
    """FreqFusion, merged to the fine map's width."""

    def __init__(self, fine: int, coarse: int, offsets: bool) -> None:
        super().__init__()
        self.fusion = FreqFusion(fine, coarse, offsets)
        self.merge = cbr(fine + coarse, fine)

    def forward(self, fine: Tensor, coarse: Tensor) -> Tensor:
        return self.merge(torch.cat(self.fusion(fine, coarse), 1))
