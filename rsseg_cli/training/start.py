"""The weights that a run starts from."""

from collections.abc import Mapping, Sequence
from difflib import get_close_matches
from typing import Any

import huggingface_hub.constants
import rsseg_models
import torch
from rsseg_models import Network
from rsseg_models.encoder import Pretrained
from torch import Tensor

from rsseg_cli.errors import RssegError, UsageError
from rsseg_cli.legend import Legend, name_key
from rsseg_cli.modelfile.network import load_network
from rsseg_cli.modelfile.store import Model
from rsseg_cli.spectral.table import INDICES, RGB
from rsseg_cli.training.recipe import Recipe


def build(architecture: str, channels: int, classes: int, settings: Mapping[str, Any]) -> Network:
    try:
        return rsseg_models.create(architecture, channels, classes, **settings)
    except (ValueError, TypeError) as error:
        refused = [name for name in settings if repr(name) in str(error)]
        near = [word for name in refused for word in get_close_matches(name, list(Recipe.model_fields), 1, 0.75)]
        raise UsageError(f"{error}{f' Did you mean {near[0]}?' if near else ''}") from error


def has_pretrained_encoder(architecture: str, settings: Mapping[str, Any]) -> bool:
    with torch.device("meta"):
        return isinstance(getattr(build(architecture, len(RGB), 2, settings), "encoder", None), Pretrained)


def begin(plan: Recipe, legend: Legend, parent: Model | None) -> tuple[Network, str]:
    """The network with its starting weights, and what those are called."""
    assert plan.model and plan.channels
    torch.manual_seed(plan.seed)
    network, name = build(plan.model, len(plan.channels), len(legend), plan.settings), "random"
    if parent:
        weights, name = load_network(parent).state_dict(), f"{parent.path.stem} ({parent.digest[:12]})"
        adopt(
            network,
            plan.model,
            plan.settings,
            weights,
            (parent.card.names, plan.channels),
            (parent.card.classes, legend),
        )
    elif plan.init == "imagenet":
        weights, name = imagenet(network, plan.imagenet)
        adopt(network, plan.model, plan.settings, weights, (RGB, plan.channels), ((), legend))
    return network, name


def imagenet(network: Network, tag: str | None) -> tuple[dict[str, Tensor], str]:
    """The encoder's pretrained weights under the network's own names, and what they are called."""
    encoder = getattr(network, "encoder", None)
    if not isinstance(encoder, Pretrained):
        raise UsageError("This network has no pretrained encoder. Use --init random.")
    name = f"{encoder.name}.{tag}" if tag else encoder.name
    huggingface_hub.constants.HF_HUB_DISABLE_TELEMETRY = True
    try:
        weights = encoder.build(name, 3, pretrained=True).state_dict()
    except Exception as error:  # The hub's client raises many kinds.
        raise RssegError(
            f"The ImageNet weights of {name} could not be fetched: {error}. --init shipped needs no network."
        ) from error
    return {f"encoder.body.{key}": value for key, value in weights.items()}, name


def adopt(
    network: Network,
    architecture: str,
    settings: Mapping[str, Any],
    weights: Mapping[str, Tensor],
    channels: tuple[Sequence[str], Sequence[str]],
    legends: tuple[Legend, Legend],
) -> None:
    """Copy what fits. Filters follow their band's role, and the head's rows their class's name; pairs are old, new."""
    with torch.device("meta"):
        other = build(architecture, len(channels[1]) + 1, len(legends[1]) + 1, settings).state_dict()
    old_rows = {name_key(category.name): row for row, category in enumerate(legends[0])}
    copied = 0
    for name, own in network.state_dict().items():
        if (old := weights.get(name)) is None:
            continue
        if own.ndim > 1 and own.shape[1] != other[name].shape[1] and old.shape[::2] == own.shape[::2]:
            own.copy_(_by_role(old, *channels))
        elif own.ndim and own.shape[0] != other[name].shape[0]:
            for row, category in enumerate(legends[1]):
                if old.shape[1:] == own.shape[1:] and name_key(category.name) in old_rows:
                    own[row] = old[old_rows[name_key(category.name)]]
        elif old.shape == own.shape:
            own.copy_(old)
            copied += 1
    if not copied:
        raise RssegError(f"None of the starting weights fit this {architecture}. Use --init imagenet or --init random.")


def _by_role(filters: Tensor, old: Sequence[str], new: Sequence[str]) -> Tensor:
    """Bands that the old network never saw start at zero, but share the filters of any colour that is now missing."""
    result = filters.new_zeros(filters.shape[0], len(new), *filters.shape[2:])
    for position, role in enumerate(new):
        if role in old:
            result[:, position] = filters[:, old.index(role)]
    optical = [position for position, role in enumerate(new) if role != "dsm" and role not in INDICES]
    heirs = [position for position in optical if new[position] not in old] or optical or list(range(len(new)))
    for position, role in enumerate(old):
        if role in RGB and role not in new:
            result[:, heirs] += filters[:, position, None] / len(heirs)
    return result
