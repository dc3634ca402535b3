"""Drawing crops: round labels, and towards rare classes."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from rsseg_cli.raster.grid import Box
from rsseg_cli.spectral.prepare import physical
from rsseg_cli.training.chips import TRAINING, Chip
from rsseg_cli.training.recipe import Recipe

_ANCHORS = 128  # pixels remembered for each class in each chip


@dataclass(frozen=True)
class Crop:
    chip: Chip
    bands: dict[str, Tensor]
    valid: Tensor
    target: Tensor


class Sampler:
    def __init__(self, chips: Sequence[Chip], recipe: Recipe, window: int, device: torch.device) -> None:
        self.window, self.augment, self.device = window, recipe.augment, device
        rng = np.random.default_rng(recipe.seed)
        self.anchors: list[tuple[Chip, np.ndarray]] = []
        keys, sizes = [], []
        totals: dict[int, dict[int, int]] = defaultdict(lambda: defaultdict(int))
        for chip in chips:
            target = np.where(chip.state == TRAINING, chip.target, 0).ravel()
            for row in np.flatnonzero(np.bincount(target)[1:]).tolist():
                pixels = np.flatnonzero(target == row + 1)
                self.anchors.append((chip, rng.choice(pixels, _ANCHORS)))
                keys.append((chip.example.source, row))
                sizes.append(len(pixels))
                totals[chip.example.source][row] += len(pixels)
        self._sizes, self._rows = np.array(sizes), np.array([row + 1 for _, row in keys])
        power = 1 - recipe.balance
        # Within a class too, so that a swimming pool is not lost beside a lake.
        spread: dict[tuple[int, int], float] = defaultdict(float)
        for key, size in zip(keys, sizes, strict=True):
            spread[key] += size**power
        norms = {source: sum(n**power for n in rows.values()) for source, rows in totals.items()}
        weights = [
            recipe.data[source].weight * (totals[source][row] * size) ** power / norms[source] / spread[source, row]
            for (source, row), size in zip(keys, sizes, strict=True)
        ]
        self.cumulative = np.cumsum(weights) / sum(weights)

    def draw(self, rng: np.random.Generator) -> Crop:
        return self._crop(min(int(np.searchsorted(self.cumulative, rng.random())), len(self.anchors) - 1), rng)

    def donor(self, row: int, like: Chip, rng: np.random.Generator) -> Crop | None:
        """A crop round this row of the targets, with the bands of `like`."""
        fitting = [n for n in np.flatnonzero(self._rows == row) if set(like.roles) <= set(self.anchors[n][0].roles)]
        sizes = self._sizes[fitting]
        return self._crop(rng.choice(fitting, p=sizes / sizes.sum()), rng) if fitting else None

    def _crop(self, number: int, rng: np.random.Generator) -> Crop:
        chip, pixels = self.anchors[number]
        anchor = divmod(int(rng.choice(pixels)), chip.box.shape[1])
        matrix = self._view(rng)
        half = self.window / 2 * np.abs(matrix).sum(1)[::-1]  # of the ground that the crop covers, down and across
        jitter = 0.45 * self.window * np.linalg.norm(matrix[0])
        centre = [
            round(np.clip(at + rng.uniform(-jitter, jitter), min(h, size / 2), max(size - h, size / 2)))
            for at, h, size in zip(anchor, np.minimum(half, jitter / 0.9), chip.box.shape, strict=True)
        ]
        whole = Box(0, 0, *chip.box.shape)
        box = Box(*centre, *centre).grown(math.ceil(half.max()) + 1).overlap(whole) or whole
        seen = chip.state[box.slices] == TRAINING
        planes = np.concatenate([chip.values[:, *box.slices] * seen, seen[None]], dtype=np.float32)
        size = np.array(box.shape[::-1])
        shift = 2 * (np.array(centre[::-1]) - (box.left, box.top)) / size - 1
        theta = np.column_stack([matrix * self.window / size[:, None], shift])
        grid = F.affine_grid(self._tensor(theta)[None], [1, 1, self.window, self.window], align_corners=False)

        def view(x: np.ndarray, mode: str) -> Tensor:
            return F.grid_sample(self._tensor(x)[None], grid, mode, align_corners=False)[0]

        sampled = view(planes, "bilinear")
        valid = sampled[-1] > 0.5
        target = view((chip.target[box.slices] * seen)[None], "nearest")[0].long() * valid
        return Crop(chip, physical(sampled[:-1] / sampled[-1].clamp(min=0.5), chip.roles, chip.scaling), valid, target)

    def _view(self, rng: np.random.Generator) -> np.ndarray:
        """The matrix from a crop's x and y to the chip's: a flip, a turn and a scale."""
        (low, high), step = self.augment.scale, self.augment.scale_step
        scale = rng.choice(np.arange(low, high + step / 2, step)) if step else low * (high / low) ** rng.random()
        angle = rng.uniform(0, math.tau) if rng.random() < self.augment.rotate else rng.integers(4) * math.pi / 2
        cos, sin = round(math.cos(angle), 12), round(math.sin(angle), 12)
        return np.array([[cos, -sin], [sin, cos]]) * [rng.choice([-1, 1]), 1] / scale

    def _tensor(self, array: np.ndarray) -> Tensor:
        return torch.from_numpy(array).to(self.device, torch.float32)
