"""Content-aware reassembly (CARAFE; Wang et al. 2019): each output pixel is filtered with a kernel of its own.

    R(V, K)[c, y, x] = Σ K[u·k + v, y, x] · V[c, ⌊y/s⌋ + u − r, ⌊x/s⌋ + v − r],   with V's edges replicated

Written as it stands, this passes over the map k² times. Here the map is cut into small tiles instead. The kernels
of a tile make one banded matrix, which multiplies the tile's pixels and their halo in a single pass.
"""

import torch
from torch import Tensor, nn

TILE = 4  # input pixels on a side


class Reassembly(nn.Module):
    """Reassembly with k×k kernels that enlarges by `scale`. `bands` prepares kernels; `forward` applies them."""

    placement: Tensor

    def __init__(self, kernel: int, scale: int) -> None:
        super().__init__()
        self.scale, self.radius, self.side = scale, kernel // 2, TILE * scale
        # Along one axis, output pixel p reads tap u at position p // scale + u of the tile with its halo.
        position = torch.arange(self.side)[:, None] // scale + torch.arange(kernel)
        axis = torch.eye(TILE + kernel - 1)[position]
        placement = torch.einsum("puy,qvx->pquvyx", axis, axis).reshape(self.side**2, kernel**2, -1)
        self.register_buffer("placement", placement, persistent=False)

    def bands(self, kernels: Tensor) -> Tensor:
        """From B×H×W×k² kernels to one matrix per tile: tiles × output pixels × input pixels."""
        by_pixel = _tiles(kernels, self.side, 0).transpose(0, 1)
        return (by_pixel @ self.placement).transpose(0, 1)

    def forward(self, values: Tensor, bands: Tensor) -> Tensor:
        batch, channels, height, width = values.shape
        rows, columns = (height + TILE - 1) // TILE, (width + TILE - 1) // TILE
        tiles = bands @ _tiles(values.permute(0, 2, 3, 1), TILE, self.radius)
        whole = tiles.reshape(batch * rows, columns, self.side, -1).transpose(1, 2)
        whole = whole.reshape(batch, rows * self.side, columns * self.side, int(channels))
        return whole[:, : height * self.scale, : width * self.scale].permute(0, 3, 1, 2)


def _tiles(x: Tensor, side: int, halo: int) -> Tensor:
    """Cut B×H×W×C into tiles × pixels × C, replicating the edges."""
    batch, height, width, channels = x.shape

    def positions(size: int) -> Tensor:
        starts = torch.arange(0, size, side, device=x.device)
        return (starts[:, None] + torch.arange(-halo, side + halo, device=x.device)).clamp(min=0).clamp(max=size - 1)

    index = positions(height)[:, None, :, None] * width + positions(width)[None, :, None, :]
    index = torch.arange(batch, device=x.device)[:, None] * (height * width) + index.reshape(1, -1)
    pixels = x.reshape(-1, int(channels)).index_select(0, index.reshape(-1))
    return pixels.reshape(-1, (side + 2 * halo) ** 2, int(channels))
