"""Batches: each a function of the seed, the step and the process, so that a resumed run sees the same ones."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from rsseg_cli.legend import Legend
from rsseg_cli.modelfile.card import Channel
from rsseg_cli.spectral.prepare import channel, network_input, physical
from rsseg_cli.training.augment import disturbed, green, paste, shade, some
from rsseg_cli.training.chips import TRAINING, Chip
from rsseg_cli.training.classes import by_row
from rsseg_cli.training.recipe import Recipe
from rsseg_cli.training.sampling import Crops, Sampler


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
    groups: list[Crops]

    def undisturbed(self, channels: Sequence[Channel]) -> Tensor:
        """The same ground as it really looks, for a teacher."""
        return _joined([_inputs(crops, channels) for crops in self.groups])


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
        groups = [self._crops(group, rng) for group in self.sampler.draw(self.size, rng)]
        inputs = []
        for crops in groups:
            crops = disturbed(crops, self.recipe.augment, self.tints, rng)
            bare = rng.binomial(len(crops), self.recipe.augment.drop_optional)
            inputs += [_inputs(crops[:bare], self.channels, self.recipe.optional), _inputs(crops[bare:], self.channels)]
        return Batch(_joined(inputs), torch.cat([crops.target for crops in groups]), groups)

    def _crops(self, group: np.ndarray, rng: np.random.Generator) -> Crops:
        crops = self.sampler.cut(group, rng)
        for row, share in self.pastes.items():
            if (part := some(len(crops), share, rng)) and (donors := self.sampler.donors(row, group[part], rng)):
                paste(crops[part], donors, row, rng)
        for row, share in self.greens.items():
            if part := some(len(crops), share, rng):
                green(crops[part], row)
        if part := some(len(crops), self.recipe.augment.shadow, rng):
            shade(crops[part], rng)
        return crops


def _inputs(crops: Crops, channels: Sequence[Channel], without: Sequence[str] = ()) -> Tensor:
    bands = {role: band for role, band in crops.bands.items() if role not in without}
    return network_input(bands, crops.valid, crops.like.scaling, channels)


def _joined(inputs: list[Tensor]) -> Tensor:
    return torch.cat(inputs).contiguous(memory_format=torch.channels_last)
