"""DINOv2 (Oquab et al. 2024) with a small decoder. It is slow, but travels well, so it teaches the shipped models."""

from typing import Any

import timm
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from rsseg_models.encoder import Pretrained
from rsseg_models.layers import cbr, conv, double_cbr, up
from rsseg_models.network import Network

PATCH = 14  # the transformer's own
TOKENS = 16  # on a side of the stored position embedding


class Transformer(Pretrained):
    """Gives the tokens at three depths as one map. A token stands for `cell` pixels, enlarged to a patch."""

    def __init__(self, in_channels: int, size: str, cell: int) -> None:
        super().__init__(f"vit_{size}_patch14_reg4_dinov2", in_channels)
        self.channels, self.cell = 3 * self.body.embed_dim, cell

    def build(self, name: str, in_channels: int, *, pretrained: bool) -> Any:
        return timm.create_model(name, pretrained=pretrained, in_chans=in_channels, img_size=TOKENS * PATCH)

    def forward(self, x: Tensor) -> Tensor:
        body, grid = self.body, [(side + self.cell // 2) // self.cell for side in x.shape[-2:]]
        patches = body.patch_embed.proj(F.interpolate(x, [PATCH * n for n in grid], mode="bilinear"))
        positions = up(body.pos_embed.transpose(1, 2).reshape(1, -1, TOKENS, TOKENS), patches)
        prefix = torch.cat([body.cls_token, body.reg_token], 1).expand(x.shape[0], -1, -1)
        tokens, kept = torch.cat([prefix, (patches + positions).flatten(2).transpose(1, 2)], 1), []
        for block in body.blocks:
            block.attn.fused_attn = x.is_cuda  # On a CPU, plain matrix products are faster for so few tokens.
            kept.append(tokens := block(tokens))
        joined = torch.cat(
            [body.norm(tokens[:, body.num_prefix_tokens :]) for tokens in kept[len(kept) // 3 - 1 :: len(kept) // 3]], 2
        )
        return joined.transpose(1, 2).reshape(-1, self.channels, *grid)


class Dino(Network):
    stride = 4

    def __init__(self, in_channels: int, classes: int, size: str = "small", cell: int = 12) -> None:
        super().__init__()
        self.encoder = Transformer(in_channels, size, cell)
        self.meaning = cbr(self.encoder.channels, 96)
        self.parts = nn.Sequential(conv(self.encoder.channels, 16 * 3**2), nn.PixelShuffle(3))
        self.detail = nn.Sequential(cbr(in_channels, 16, 3, stride=2), cbr(16, 48, 3, stride=2), cbr(48, 48, 3))
        self.decoder = double_cbr(96 + 16 + 48, 64)
        self.head = conv(64, classes)

    def coarse(self, x: Tensor) -> Tensor:
        tokens, detail = self.encoder(x), self.detail(x)
        maps = [up(self.meaning(tokens), detail), up(self.parts(tokens), detail), detail]
        return self.head(self.decoder(torch.cat(maps, 1)))
