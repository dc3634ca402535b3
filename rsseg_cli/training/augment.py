"""Making a crop look as another camera, season or sky would show it."""

import math
from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from rsseg_cli.spectral.table import INDICES, RGB
from rsseg_cli.training.recipe import Augment
from rsseg_cli.training.sampling import Crop

# Logarithms of each band's gain: from dry plants to lush ones, and from sunlight to skylight.
_LUSH = {"red": -0.6, "green": -0.2, "blue": -0.45, "nir": 0.25}
_SHADE = {"red": -1.2, "green": -1.05, "blue": -0.8, "nir": -1.5}


def disturbed(crop: Crop, augment: Augment, tints: Mapping[int, float], rng: np.random.Generator) -> dict[str, Tensor]:
    """The crop's bands with their radiometry changed. `tints` gives the spread for rows of the targets."""
    roles = [role for role in crop.bands if role != "dsm" and role not in INDICES]
    if not roles:
        return dict(crop.bands)
    x = torch.stack([crop.bands[role] for role in roles])
    level = 2 * x.abs().mean() + 1e-6 if crop.chip.example.units != "picture" else 1  # so that 0.5 is mid-grey
    x = x / level
    visible = [position for position, role in enumerate(roles) if role in RGB] or list(range(len(roles)))
    infrared = x.new_tensor([role == "nir" for role in roles])[:, None, None]
    spread = augment.colour * rng.choice([0.3, 1.0], p=[0.3, 0.7])  # Some crops stay near the truth.

    def factor(amount: float) -> float:
        return math.exp(rng.uniform(-amount, amount))

    def per_band(amount: float) -> Tensor:
        return x.new_tensor(rng.uniform(-amount, amount, len(roles)))[:, None, None]

    def recoloured(x: Tensor, amount: float) -> Tensor:
        grey = x[visible].mean(0)
        saturation = factor(2 * amount) * (1 - infrared) + factor(amount) * infrared
        gains = (per_band(amount / 4) + per_band(amount / 2) * infrared).exp() * factor(amount)
        return (grey + (x - grey) * saturation) * gains

    for row, amount in tints.items():
        if rng.random() < 0.4 and (inside := crop.target == row).any():
            x = torch.lerp(x, recoloured(x, amount), _softened(inside))
    if spread:
        x = recoloured(x, spread)
        x = (x - 0.4) * factor(spread) + 0.4 if crop.chip.example.units == "picture" else x
        x = x.sign() * 0.5 * (2 * x.abs()) ** factor(0.8 * spread)
    if augment.haze and rng.random() < 0.4:
        x = torch.lerp(x, 0.65 + per_band(0.1), rng.uniform(0, augment.haze))
    if augment.dim > 1 and rng.random() < 0.15:
        x = x / augment.dim ** rng.random()
    if augment.blur > 1:
        x = _refocused(x, augment.blur, rng)
    if augment.noise and rng.random() < 0.4:
        x = x + torch.randn_like(x[: rng.choice([1, len(x)])]) * rng.uniform(0, augment.noise)
    if augment.pepper and rng.random() < 0.3:
        x = x * (torch.rand_like(x[0]) > augment.pepper)
    x = x.clamp(0, 1) if crop.chip.example.units == "picture" else x * level
    return crop.bands | dict(zip(roles, x, strict=True))


def pasted(crop: Crop, donor: Crop, row: int, rng: np.random.Generator) -> Crop:
    """Patches of the donor's class on the crop. With water, that makes ponds where the data has only lakes and sea."""
    inside = _patches(crop, int(rng.integers(3, 8)), rng.uniform(0.05, 0.35), rng) & (donor.target == row)
    soft = F.avg_pool2d(inside[None].float(), 5, 1, 2, count_include_pad=False)[0]
    bands = {role: torch.lerp(band, donor.bands[role], soft) for role, band in crop.bands.items()}
    return replace(crop, bands=bands, target=crop.target.masked_fill(inside, row))


def greened(crop: Crop, row: int, rng: np.random.Generator) -> Crop:
    """The class as it would look in a wetter season."""
    return _lit(crop, _LUSH, _softened(crop.target == row) * rng.uniform(0.3, 1.1))


def shaded(crop: Crop, rng: np.random.Generator) -> Crop:
    """Shadows over any class, so that darkness alone does not mean water."""
    inside = _patches(crop, int(rng.integers(4, 24)), rng.uniform(0.03, 0.2), rng)
    return _lit(crop, _SHADE, F.avg_pool2d(inside[None].float(), 3, 1, 1)[0] * rng.uniform(0.4, 1.1))


def _lit(crop: Crop, gains: Mapping[str, float], strength: Tensor) -> Crop:
    changed = {role: band * (gains[role] * strength).exp() for role, band in crop.bands.items() if role in gains}
    return replace(crop, bands=crop.bands | changed)


def _patches(crop: Crop, cells: int, share: float, rng: np.random.Generator) -> Tensor:
    """Rounded shapes over this share of the crop, each about one of `cells` across."""
    noise = crop.valid.new_tensor(rng.normal(size=(1, 1, cells, cells)), dtype=torch.float32)
    relief = F.interpolate(noise, crop.valid.shape, mode="bicubic")[0, 0]
    return (relief > relief[::3, ::3].quantile(1 - share)) & crop.valid


def _softened(inside: Tensor) -> Tensor:
    """A crisp edge would give the label away."""
    return F.interpolate(F.avg_pool2d(inside[None, None].float(), 4), inside.shape, mode="bilinear")[0, 0]


def _refocused(x: Tensor, most: float, rng: np.random.Generator) -> Tensor:
    """Sometimes a coarser sensor, enlarged again as `predict` would; sometimes a sharpened product."""
    chance = rng.random()
    if chance > 0.55:
        return x
    side = round(x.shape[-1] / (rng.uniform(1, most) if chance < 0.35 else 2))
    small = F.interpolate(x[None], (side, side), mode="bilinear", antialias=bool(rng.random() < 0.5))
    soft = F.interpolate(small, x.shape[1:], mode="bilinear")[0]
    return soft if chance < 0.35 else x + (x - soft) * rng.uniform(0.3, 1.5)
