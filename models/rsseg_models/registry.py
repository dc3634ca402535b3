"""From a name to a network. Other packages add to it through the entry-point group `rsseg.models`."""

import inspect
from collections.abc import Callable
from importlib.metadata import entry_points
from typing import Any

from torch import nn

from rsseg_models.baselines import UNet, resunet
from rsseg_models.cfenet import CFENet
from rsseg_models.dino import Dino
from rsseg_models.haernet import HAERNet
from rsseg_models.lite import CFENetLite
from rsseg_models.network import Network, Plain

GROUP = "rsseg.models"
BUILT_IN: dict[str, Callable[..., nn.Module]] = {
    "cfenet": CFENet,
    "cfenet-lite": CFENetLite,
    "haernet": HAERNet,
    "unet": UNet,
    "resunet": resunet,
    "dino": Dino,
}


def names() -> list[str]:
    return [*BUILT_IN, *sorted(entry_points(group=GROUP).names - BUILT_IN.keys())]


def create(name: str, in_channels: int = 4, classes: int = 6, **settings: Any) -> Network:
    """A network with random weights that maps B×C×H×W to B×classes×H×W logits."""
    if name not in names():
        raise ValueError(f"There is no network called {name!r}. Choose from {', '.join(names())}.")
    factory = BUILT_IN.get(name) or entry_points(group=GROUP)[name].load()
    signature = inspect.signature(factory)
    try:
        signature.bind(in_channels, classes, **settings)
    except TypeError as error:
        known = ", ".join(list(signature.parameters)[2:]) or "none"
        raise ValueError(f"{name} {error}. Its settings are: {known}.") from None
    module = factory(in_channels, classes, **settings)
    return module if isinstance(module, Network) else Plain(module)
