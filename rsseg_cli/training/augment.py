"""Making crops look as another camera, season or sky would show them. Each change is made to a run of them."""

import math
from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from rsseg_cli.spectral.table import INDICES, RGB
from rsseg_cli.training.recipe import Augment
from rsseg_cli.training.sampling import Crops

# Logarithms of each band's gain: from dry plants to lush ones, and from sunlight to skylight.
_LUSH = {"red": -0.6, "green": -0.2, "blue": -0.45, "nir": 0.25}
_SHADE = {"red": -1.2, "green": -1.05, "blue": -0.8, "nir": -1.5}


def some(count: int, share: float, rng: np.random.Generator) -> slice | None:
    """About this share of the crops. They come in random order, so a run of them is as good as any choice."""
    chosen = rng.binomial(count, share)
    first = rng.integers(count - chosen + 1)
    return slice(first, first + chosen) if chosen else None


def disturbed(crops: Crops, augment: Augment, tints: Mapping[int, float], rng: np.random.Generator) -> Crops:
    """A copy with its radiometry changed. `tints` gives the spread for rows of the targets."""
    roles = [role for role in crops.bands if role != "dsm" and role not in INDICES]
    if not roles:
        return crops
    x, is_picture = torch.stack([crops.bands[role] for role in roles], 1), crops.like.example.units == "picture"
    level = 1 if is_picture else 2 * x.abs().mean((1, 2, 3), keepdim=True) + 1e-6  # so that 0.5 is mid-grey
    x /= level
    for row, amount in tints.items():
        if part := some(len(x), 0.4, rng):
            x[part].lerp_(
                _recoloured(x[part], roles, amount, amount / 2), _softened(crops.target[part] == row)[:, None]
            )
    if augment.colour:
        spread = augment.colour * torch.where(_between(x, 0, 1) < 0.3, 0.3, 1)  # Some crops stay near the truth.
        x = _recoloured(x, roles, spread, spread / 4)
        x = (x - 0.4) * _factor(x, spread) + 0.4 if is_picture else x
        x = x.sign() * 0.5 * (2 * x.abs()) ** _factor(x, 0.8 * spread)
    if augment.haze and (part := some(len(x), 0.4, rng)):
        x[part].lerp_(_between(x[part], 0.55, 0.75, len(roles)), _between(x[part], 0, augment.haze))
    if augment.dim > 1 and (part := some(len(x), 0.15, rng)):
        x[part] /= augment.dim ** _between(x[part], 0, 1)
    if augment.blur > 1 and (part := some(len(x), 0.35, rng)):  # a coarser sensor, enlarged again as `predict` would
        x[part] = _coarsened(x[part], rng.uniform(1, augment.blur), rng)
    if augment.blur > 1 and (part := some(len(x), 0.2, rng)):  # a sharpened product
        x[part] += (x[part] - _coarsened(x[part], 2, rng)) * _between(x[part], 0.3, 1.5)
    if augment.noise and (part := some(len(x), 0.4, rng)):
        x[part] += torch.randn_like(x[part, : rng.choice([1, len(roles)])]) * _between(x[part], 0, augment.noise)
    if augment.pepper and (part := some(len(x), 0.3, rng)):
        x[part] *= torch.rand_like(x[part, :1]) > augment.pepper
    x = x.clamp_(0, 1) if is_picture else x.mul_(level)
    return replace(crops, bands=crops.bands | dict(zip(roles, x.unbind(1), strict=True)))


def paste(crops: Crops, donors: Crops, row: int, rng: np.random.Generator) -> None:
    """Patches of the donors' class. With water, that makes ponds where the data has only lakes and sea."""
    inside = _patches(crops, int(rng.integers(3, 8)), rng.uniform(0.05, 0.35)) & (donors.target == row)
    soft = F.avg_pool2d(inside.float(), 5, 1, 2, count_include_pad=False)
    for role, band in crops.bands.items():
        band.lerp_(donors.bands[role], soft)
    crops.target.masked_fill_(inside, row)


def green(crops: Crops, row: int) -> None:
    """The class as it would look in a wetter season."""
    _light(crops, _LUSH, _softened(crops.target == row), 0.3)


def shade(crops: Crops, rng: np.random.Generator) -> None:
    """Shadows over any class, so that darkness alone does not mean water."""
    inside = _patches(crops, int(rng.integers(4, 24)), rng.uniform(0.03, 0.2))
    _light(crops, _SHADE, F.avg_pool2d(inside.float(), 3, 1, 1), 0.4)


def _light(crops: Crops, gains: Mapping[str, float], where: Tensor, least: float) -> None:
    strength = where * _between(where, least, 1.1)[:, 0]
    for role in gains.keys() & crops.bands.keys():
        crops.bands[role].mul_((gains[role] * strength).exp())


def _between(like: Tensor, low: float, high: float, bands: int = 1) -> Tensor:
    """A random number for each crop, or for each of its bands."""
    return like.new_empty(len(like), bands, 1, 1).uniform_(low, high)


def _factor(like: Tensor, spread: Tensor | float, bands: int = 1) -> Tensor:
    return (_between(like, -1, 1, bands) * spread).exp()


def _recoloured(x: Tensor, roles: list[str], spread: Tensor | float, hue: Tensor | float) -> Tensor:
    visible = [x[:, position, None] for position, role in enumerate(roles) if role in RGB] or x.split(1, 1)
    grey = sum(visible) / len(visible)
    saturation = _factor(x, 2 * spread).repeat(1, len(roles), 1, 1)
    gains = _factor(x, hue, len(roles)) * _factor(x, spread)
    if "nir" in roles:  # Cameras differ most here.
        saturation[:, roles.index("nir"), None] = _factor(x, spread)
        gains[:, roles.index("nir"), None] *= _factor(x, spread / 2)
    return torch.addcmul(grey * ((1 - saturation) * gains), x, saturation * gains)


def _patches(crops: Crops, cells: int, share: float) -> Tensor:
    """Rounded shapes over this share of each crop, each about one of `cells` across."""
    noise = torch.randn(len(crops), 1, cells, cells, device=crops.valid.device)
    relief = F.interpolate(noise, crops.valid.shape[1:], mode="bicubic")[:, 0]
    probes = relief[:, ::4, ::4].flatten(1).sort().values
    return (relief > probes[:, -math.ceil(share * probes.shape[1]), None, None]) & crops.valid


def _softened(inside: Tensor) -> Tensor:
    """A crisp edge would give the label away."""
    return F.interpolate(F.avg_pool2d(inside[:, None].float(), 4), inside.shape[1:], mode="bilinear")[:, 0]


def _coarsened(x: Tensor, times: float, rng: np.random.Generator) -> Tensor:
    side = round(x.shape[-1] / times)
    small = F.interpolate(x, (side, side), mode="bilinear", antialias=bool(rng.random() < 0.5))
    return F.interpolate(small, x.shape[2:], mode="bilinear")
