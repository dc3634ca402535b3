"""Setting validation ground aside: whole polygons, or else square blocks. Training sees none of its pixels."""

import math
import random
from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence

import numpy as np

from rsseg_cli.errors import RssegError
from rsseg_cli.labels.rasters import RasterLabels
from rsseg_cli.training.chips import HELD_OUT, TRAINING, Chip

_LARGEST_BLOCK = 256
_BLOCKS_WANTED = 50
_MOST_PIXELS = 2**24  # More validation would only take time.

Where = tuple[slice, slice] | tuple[np.ndarray, ...]


def hold_out(chips: Sequence[Chip], sets: int, share: float, seed: int, *, background: bool) -> str:
    """Mark part of one source's chips as HELD_OUT, and say how they were chosen."""
    if all(chip.example.use != "split" for chip in chips):
        _hide_shared_ground(chips)
        return "separate scenes"
    drawn = not background and not any(isinstance(chip.example.labels, RasterLabels) for chip in chips)
    labelled = sum(np.count_nonzero(chip.target) for chip in chips)
    side = int(np.clip(math.sqrt(labelled / _BLOCKS_WANTED), 4, _LARGEST_BLOCK))
    for by_shape in [True] * drawn + [False]:
        counts: dict[Hashable, np.ndarray] = defaultdict(lambda: np.zeros(sets, int))
        for chip in chips:
            for unit, where in _shapes(chip) if by_shape else _blocks(chip, side):
                counts[unit] += np.bincount(chip.target[where].ravel(), minlength=sets)
        chosen = _choose(
            {unit: n[1:] for unit, n in counts.items() if n[1:].any()}, min(share, _MOST_PIXELS / labelled), seed
        )
        if chosen:
            for chip in chips:
                for unit, where in _shapes(chip) if by_shape else _blocks(chip, side):
                    if unit in chosen:
                        chip.state[where] = chip.state[where] * HELD_OUT
            return f"{len(chosen)} of {len(counts)} " + ("whole shapes" if by_shape else f"blocks of {side}² pixels")
    raise RssegError("There are too few labels to set any aside for validation. Draw more, or pass --val.")


def _origin(chip: Chip) -> tuple[int, int]:
    """The chip's corner among the scenes that adjoin its own, so that overlapping tiles agree."""
    place = chip.example.place
    return round(place.top * chip.zoom[0]) + chip.box.top, round(place.left * chip.zoom[1]) + chip.box.left


def _blocks(chip: Chip, side: int) -> Iterator[tuple[Hashable, Where]]:
    top, left = _origin(chip)
    height, width = chip.box.shape
    for row in range(-(top % side), height, side):
        for column in range(-(left % side), width, side):
            unit = (chip.example.ground, top + row, left + column)
            yield unit, (slice(max(row, 0), row + side), slice(max(column, 0), column + side))


def _shapes(chip: Chip) -> Iterator[tuple[Hashable, Where]]:
    from scipy.ndimage import value_indices

    from rsseg_cli.labels.vectors import VectorLabels

    labels = chip.example.labels
    assert isinstance(labels, VectorLabels)
    numbers = labels.burn(chip.grid, chip.box, np.where(labels.values < 0, -1, np.arange(len(labels.values))), -1)
    for number, where in value_indices(numbers, ignore_value=-1).items():
        yield (labels.name, int(number)), where


def _choose(counts: dict[Hashable, np.ndarray], share: float, seed: int) -> set[Hashable]:
    """Rarest class first, take units until each class has about its share, but never most of any class."""
    units = list(counts)
    random.Random(seed).shuffle(units)
    total = np.sum(list(counts.values()), axis=0)
    held = np.zeros_like(total)
    chosen: set[Hashable] = set()
    for k in np.argsort(total):
        for limit in (min(0.6, 2 * share), 0.6):
            for unit in units:
                if held[k] >= 0.8 * share * total[k] or (limit == 0.6 and held[k]):
                    break
                mine = counts[unit]
                if mine[k] and unit not in chosen and ((held + mine <= limit * total) | (mine == 0)).all():
                    chosen.add(unit)
                    held += mine
    return chosen


def _hide_shared_ground(chips: Sequence[Chip]) -> None:
    """Where a validation scene overlaps a training scene, that ground is not trained on."""
    from rsseg_cli.raster.align import footprint

    scenes = {chip.example.scene: None for chip in chips if chip.example.use == "val"}
    for chip in (chip for chip in chips if chip.example.use == "train"):
        own = chip.example.scene
        for scene in scenes:
            placed = scene.grid.georeferenced and own.grid.georeferenced and bool(scene.grid.crs) == bool(own.grid.crs)
            box = (
                chip.box if scene.identity == own.identity else placed and footprint(scene.grid, chip.grid, scene.name)
            )
            if box and (shared := box.overlap(chip.box)):
                chip.state[shared.within(chip.box)] = chip.target[shared.within(chip.box)] = 0
    if not any(chip.target[chip.state == TRAINING].any() for chip in chips):
        raise RssegError("The validation scenes cover all of the training ground. Leave --val out to split it.")
