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
class Crops:
    """Crops × rows × columns, from chips with the bands and scaling of `like`. A GPU changes them all in one call."""

    like: Chip
    bands: dict[str, Tensor]
    valid: Tensor
    target: Tensor

    def __len__(self) -> int:
        return len(self.valid)

    def __getitem__(self, part: slice) -> "Crops":
        bands = {role: band[part] for role, band in self.bands.items()}
        return Crops(self.like, bands, self.valid[part], self.target[part])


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
        self._kinds = np.unique([_kind(chip) for chip, _ in self.anchors], return_inverse=True)[1]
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
        self._shares = np.array(weights) / sum(weights)

    def draw(self, count: int, rng: np.random.Generator) -> list[np.ndarray]:
        """Numbers of anchors, in groups that can be cut together."""
        numbers = rng.choice(len(self.anchors), count, p=self._shares)
        return [numbers[self._kinds[numbers] == kind] for kind in np.unique(self._kinds[numbers])]

    def donors(self, row: int, group: np.ndarray, rng: np.random.Generator) -> Crops | None:
        """Crops round this row of the targets, to match those of a group."""
        fitting = np.flatnonzero((self._rows == row) & (self._kinds == self._kinds[group[0]]))
        sizes = self._sizes[fitting]
        return self.cut(rng.choice(fitting, len(group), p=sizes / sizes.sum()), rng) if len(fitting) else None

    def cut(self, group: np.ndarray, rng: np.random.Generator) -> Crops:
        patches, thetas = zip(*(self._patch(number, rng) for number in group), strict=True)
        size = [len(group), 1, self.window, self.window]
        grids = F.affine_grid(self._put(np.array(thetas, np.float32)), size, align_corners=False).split(1)
        smooth, sharp = [], []
        for patch, grid in zip(patches, grids, strict=True):
            planes = self._put(patch).float()
            smooth.append(F.grid_sample(planes[:, :-1], grid, "bilinear", align_corners=False))
            sharp.append(F.grid_sample(planes[:, -1:], grid, "nearest", align_corners=False))
        like, sampled = self.anchors[group[0]][0], torch.cat(smooth)
        bands = physical(sampled[:, :-1] / sampled[:, -1:].clamp(min=0.5), like.roles, like.scaling)
        valid = sampled[:, -1] > 0.5
        return Crops(like, bands, valid, torch.cat(sharp)[:, 0].long() * valid)

    def _patch(self, number: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """The ground under a crop, as its bands, mask and targets, and the matrix that places the crop on it."""
        chip, pixels = self.anchors[number]
        anchor = divmod(int(pixels[rng.integers(_ANCHORS)]), chip.box.shape[1])
        matrix = self._view(rng)
        half = self.window / 2 * np.abs(matrix).sum(1)[::-1]  # of the ground that the crop covers, down and across
        jitter = 0.45 * self.window * np.linalg.norm(matrix[0])
        centre = [
            round(min(max(at + rng.uniform(-jitter, jitter), min(h, size / 2)), max(size - h, size / 2)))
            for at, h, size in zip(anchor, np.minimum(half, jitter / 0.9), chip.box.shape, strict=True)
        ]
        whole = Box(0, 0, *chip.box.shape)
        box = Box(*centre, *centre).grown(math.ceil(half.max()) + 1).overlap(whole) or whole
        seen = chip.state[box.slices] == TRAINING
        planes = np.concatenate([chip.values[:, *box.slices], seen[None], chip.target[None, *box.slices]])
        planes *= seen
        size = np.array(box.shape[::-1])
        shift = 2 * (np.array(centre[::-1]) - (box.left, box.top)) / size - 1
        return planes[None], np.column_stack([matrix * self.window / size[:, None], shift])

    def _view(self, rng: np.random.Generator) -> np.ndarray:
        """The matrix from a crop's x and y to the chip's: a flip, a turn and a scale."""
        (low, high), step = self.augment.scale, self.augment.scale_step
        scale = rng.choice(np.arange(low, high + step / 2, step)) if step else low * (high / low) ** rng.random()
        angle = rng.uniform(0, math.tau) if rng.random() < self.augment.rotate else rng.integers(4) * math.pi / 2
        cos, sin = round(math.cos(angle), 12), round(math.sin(angle), 12)
        return np.array([[cos, -sin], [sin, cos]]) * [2 * rng.integers(2) - 1, 1] / scale

    def _put(self, array: np.ndarray) -> Tensor:
        tensor = torch.from_numpy(array)
        return (
            tensor.pin_memory().to(self.device, non_blocking=True)
            if self.device.type == "cuda"
            else tensor.to(self.device)
        )


def _kind(chip: Chip) -> str:
    return repr((chip.roles, chip.scaling, chip.example.units))
