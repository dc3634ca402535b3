"""A network's size, counted as the papers count it."""

import copy

import torch
from torch import Tensor, nn

from rsseg_models.mfr import MFR


def parameters(network: nn.Module) -> int:
    return sum(parameter.numel() for parameter in network.parameters())


def macs(network: nn.Module, in_channels: int, side: int) -> int:
    """Multiplications by convolution and linear weights for one image, with every block in its unfolded form."""
    network = copy.deepcopy(network).eval().to("meta")
    total = 0

    def count(layer: nn.Module, _: object, output: Tensor) -> None:
        nonlocal total
        total += output.numel() * layer.get_parameter("weight")[0].numel()

    for layer in network.modules():
        if isinstance(layer, MFR):
            layer.folded = False
        if isinstance(layer, nn.Conv2d | nn.Linear):
            layer.register_forward_hook(count)
    network(torch.empty(1, in_channels, side, side, device="meta"))
    return total
