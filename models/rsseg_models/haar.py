"""Haar wavelet downsampling (Xu et al. 2023)."""

import pywt
import torch
from torch import Tensor, nn
from torch.nn import functional as F


def filter_bank() -> Tensor:
    """The 2×2 filters, in the order of `pywt.dwt2`: approximation, horizontal, vertical and diagonal detail."""
    wavelet = pywt.Wavelet("haar")
    low, high = torch.tensor(wavelet.rec_lo), torch.tensor(wavelet.rec_hi)
    return torch.stack([torch.outer(rows, columns) for columns in (low, high) for rows in (low, high)])


def even(x: Tensor) -> Tensor:
    """Add a row and a column of zeros. A stride of 2 reads them only where the side is odd."""
    return F.pad(x, (0, 1, 0, 1))


class HaarConv(nn.Conv2d):
    """The four Haar sub-bands of each channel, concatenated band by band, then a 1×1 convolution."""

    bank: Tensor

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__(4 * inputs, outputs, 1)
        self.register_buffer("bank", filter_bank(), persistent=False)

    def kernel(self) -> Tensor:
        """Both steps as one 2×2 kernel of stride 2."""
        weight = self.weight.reshape(self.out_channels, 4, -1).transpose(1, 2)
        return (weight @ self.bank.reshape(4, 4)).reshape(self.out_channels, self.in_channels // 4, 2, 2)

    def forward(self, x: Tensor) -> Tensor:
        return F.conv2d(even(x), self.kernel(), self.bias, stride=2)


def hwd(inputs: int, outputs: int) -> nn.Sequential:
    return nn.Sequential(HaarConv(inputs, outputs), nn.BatchNorm2d(outputs), nn.ReLU(inplace=True))
