"""A timm backbone as a pyramid of feature maps."""

from typing import Any

import timm
from torch import Tensor, nn


class Pretrained(nn.Module):
    """Holds a timm network, whose published weights training can start from."""

    def __init__(self, name: str, in_channels: int) -> None:
        super().__init__()
        if not timm.is_model(name):  # This also keeps out hub addresses, which timm would fetch.
            raise ValueError(f"timm has no encoder called {name!r}. Try resnet18, resnet50 or vgg16.")
        self.name = name
        self.body = self.build(name, in_channels, pretrained=False)

    def build(self, name: str, in_channels: int, *, pretrained: bool) -> Any:
        raise NotImplementedError


class Encoder(Pretrained):
    """Gives the backbone's maps at strides from `finest` to 32, fine to coarse."""

    def __init__(self, name: str, in_channels: int, finest: int = 4) -> None:
        super().__init__(name, in_channels)
        strides = self.body.feature_info.reduction()
        self.levels = [level for level, stride in enumerate(strides) if stride >= finest]
        self.strides = [strides[level] for level in self.levels]
        self.channels = [self.body.feature_info.channels()[level] for level in self.levels]
        if self.strides[-4:] != [4, 8, 16, 32]:
            raise ValueError(f"The encoder {name} has strides {strides}, but 4, 8, 16 and 32 are needed.")
        self.channels_last = getattr(self.body, "output_fmt", "NCHW") == "NHWC"

    def build(self, name: str, in_channels: int, *, pretrained: bool) -> Any:
        any_size: dict[str, Any] = {"strict_img_size": False} if name.startswith("swin") else {}
        return timm.create_model(name, pretrained=pretrained, features_only=True, in_chans=in_channels, **any_size)

    def forward(self, x: Tensor) -> list[Tensor]:
        maps = self.body(x)
        return [maps[level].permute(0, 3, 1, 2) if self.channels_last else maps[level] for level in self.levels]
