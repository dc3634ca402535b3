"""Batches: each a function of the seed, the step and the process, so that a resumed run sees the same ones."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from rsseg_cli.legend import Legend
from rsseg_cli.modelfile.card import Channel
from rsseg_cli.spectral.prepare import channel, network_input, physical
from rsseg_cli.training.augment import disturbed, greened, pasted, shaded
from rsseg_cli.training.chips import TRAINING, Chip
from rsseg_cli.training.classes import by_row
from rsseg_cli.training.recipe import Recipe
from rsseg_cli.training.sampling import Crop, Sampler


def statistics(chips: Sequence[Chip], names: Sequence[str], optional: Sequence[str]) -> tuple[Channel, ...]:
    """Each channel's mean and spread over valid training pixels."""
    sums = np.zeros((len(names), 3))
    for chip in chips:
        step = 3 if chip.box.area > 256**2 else 1
        pixels = chip.values[:, ::step, ::step][:, chip.state[::step, ::step] == TRAINING]
        bands = physical(pixels[:, None], chip.roles, chip.scaling)
        for row, name in zip(sums, names, strict=True):
            if (value := channel(name, bands, chip.scaling)) is not None:
                row += value.size, value.sum(dtype=float), np.square(value, dtype=float).sum()
    mean, square = sums[:, 1:].T / np.maximum(sums[:, 0], 1)
    std = np.maximum(np.sqrt(np.maximum(square - mean**2, 0)), 1e-3 * np.maximum(1, np.abs(mean)))
    return tuple(
        Channel(name=name, mean=m, std=s, optional=name in optional)
        for name, m, s in zip(names, mean, std, strict=True)
    )


@dataclass(frozen=True)
class Batch:
    inputs: Tensor
    target: Tensor
    crops: list[Crop]

    def undisturbed(self, channels: Sequence[Channel]) -> Tensor:
        """The same ground as it really looks, for a teacher."""
        return _stacked([network_input(c.bands, c.valid, c.chip.scaling, channels) for c in self.crops])


class Batches:
    def __init__(
        self, sampler: Sampler, recipe: Recipe, channels: Sequence[Channel], legend: Legend, size: int
    ) -> None:
        self.sampler, self.recipe, self.channels, self.size = sampler, recipe, channels, size
        self.tints = by_row(recipe.augment.tint, legend, "augment.tint")
        self.greens = by_row(recipe.augment.green, legend, "augment.green")
        self.pastes = by_row(recipe.augment.paste, legend, "augment.paste")

    def at(self, step: int, rank: int) -> Batch:
        rng = np.random.default_rng([self.recipe.seed, step, rank])
        torch.manual_seed(rng.integers(2**62))
        crops = [self._crop(rng) for _ in range(self.size)]
        inputs = []
        for crop in crops:
            bands = disturbed(crop, self.recipe.augment, self.tints, rng)
            if rng.random() < self.recipe.augment.drop_optional:
                bands = {role: band for role, band in bands.items() if role not in self.recipe.optional}
            inputs.append(network_input(bands, crop.valid, crop.chip.scaling, self.channels))
        return Batch(_stacked(inputs), torch.stack([crop.target for crop in crops]), crops)

    def _crop(self, rng: np.random.Generator) -> Crop:
        crop = self.sampler.draw(rng)
        for row, share in self.pastes.items():
            if rng.random() < share and (donor := self.sampler.donor(row, crop.chip, rng)):
                crop = pasted(crop, donor, row, rng)
        for row, share in self.greens.items():
            if rng.random() < share:
                crop = greened(crop, row, rng)
        return shaded(crop, rng) if self.recipe.augment.shadow and rng.random() < self.recipe.augment.shadow else crop


def _stacked(images: list[Tensor]) -> Tensor:
    return torch.stack(images).contiguous(memory_format=torch.channels_last)
