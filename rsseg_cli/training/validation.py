"""Scoring a network on the held-out ground."""

from collections.abc import Sequence

import numpy as np

from rsseg_cli.modelfile.card import Channel
from rsseg_cli.training.chips import HELD_OUT, Chip
from rsseg_cli.training.views import Forward, View, covering


class Validation:
    def __init__(self, chips: Sequence[Chip], sets: np.ndarray, channels: Sequence[Channel], multiple: int) -> None:
        self.sets, self.channels = sets, channels
        largest = max(max(chip.box.shape) for chip in chips)
        self.side = -(-min(320, largest) // multiple) * multiple
        self.views = [
            view
            for chip in chips
            for view in covering(chip, (chip.state == HELD_OUT) & (chip.target > 0), self.side, self.side // 10)
        ]

    def logits(self, forward: Forward, view: View, without: Sequence[str] = ()) -> np.ndarray:
        return view.logits(forward, self.channels, self.side, without)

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
