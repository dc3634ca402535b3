"""Scoring a network on the held-out ground."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from rsseg_cli.modelfile.card import Channel
from rsseg_cli.raster.grid import Box
from rsseg_cli.raster.resample import resample
from rsseg_cli.spectral.prepare import network_input, physical
from rsseg_cli.training.chips import HELD_OUT, VOID, Chip

Forward = Callable[[np.ndarray], np.ndarray]  # B×C×H×W to coarse logits


@dataclass(frozen=True)
class View:
    """A square of a chip round some of its held-out pixels. Only those in `scored` count here."""

    chip: Chip
    box: Box
    scored: Box

    @property
    def target(self) -> np.ndarray:
        return (self.chip.target * (self.chip.state == HELD_OUT))[self.scored.slices]

    def inputs(self, channels: Sequence[Channel], side: int, without: Sequence[str] = ()) -> np.ndarray:
        chip = self.chip
        bands = physical(chip.values[:, *self.box.slices], chip.roles, chip.scaling)
        bands = {role: band for role, band in bands.items() if role not in without}
        x = network_input(bands, chip.state[self.box.slices] != VOID, chip.scaling, channels)
        return np.pad(x, [(0, 0), (0, side - x.shape[1]), (0, side - x.shape[2])], mode="symmetric")[None]


class Validation:
    def __init__(self, chips: Sequence[Chip], sets: np.ndarray, channels: Sequence[Channel], multiple: int) -> None:
        self.sets, self.channels = sets, channels
        largest = max(max(chip.box.shape) for chip in chips)
        self.side = -(-min(320, largest) // multiple) * multiple
        self.views = [view for chip in chips for view in _views(chip, self.side)]

    def logits(self, forward: Forward, view: View, without: Sequence[str] = ()) -> np.ndarray:
        coarse = forward(view.inputs(self.channels, self.side, without))[0]
        zoom = self.side / coarse.shape[-1]
        scored = view.scored.shifted(-view.box.top, -view.box.left)
        return resample(coarse, Box(0, 0, *coarse.shape[1:]), scored, (zoom, zoom))

    def confusion(self, view: View, predicted: np.ndarray) -> np.ndarray:
        """A label that allows several classes counts as the predicted one if it can, else as its first."""
        classes = self.sets.shape[1]
        target = view.target
        rows, predicted = target[target > 0], predicted[target > 0]
        truth = np.where(self.sets[rows, predicted], predicted, self.sets.argmax(1)[rows])
        return np.bincount(truth * classes + predicted, minlength=classes**2).reshape(classes, classes)

    def sample(self, most: int) -> list[View]:
        return self.views[:: -(-len(self.views) // most)]

    def of_first_source(self, most: int) -> list[View]:
        views = [view for view in self.views if view.chip.example.source == self.views[0].chip.example.source]
        return views[:: -(-len(views) // most)]

    def run(self, forward: Forward, views: Sequence[View], without: Sequence[str] = ()) -> dict[int, np.ndarray]:
        """A confusion matrix for each source."""
        counts: dict[int, np.ndarray] = {}
        for view in views:
            found = self.confusion(view, self.logits(forward, view, without).argmax(0))
            counts[view.chip.example.source] = counts.get(view.chip.example.source, 0) + found
        return dict(sorted(counts.items()))


def _views(chip: Chip, side: int) -> Iterator[View]:
    """Cover the held-out pixels, starting each square at the first that is still uncovered."""
    whole = Box(0, 0, *chip.box.shape)
    held = (chip.state == HELD_OUT) & (chip.target > 0)
    inner = side if max(whole.shape) <= side else side - side // 5
    for top in range(0, whole.bottom, inner):
        columns = np.flatnonzero(held[top : top + inner].any(0))
        while columns.size:
            left = int(columns[0])
            scored = Box(top, left, top + inner, left + inner).overlap(whole) or whole
            columns = columns[columns >= scored.right]
            corner = [
                max(0, min(at - (side - inner) // 2, n - side)) for at, n in zip(scored[:2], whole.shape, strict=True)
            ]
            yield View(chip, Box(0, 0, side, side).shifted(*corner).overlap(whole) or whole, scored)
