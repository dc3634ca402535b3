"""Letting a teacher choose, once, where a label allows several classes. Sampling then sees its choices too."""

from collections.abc import Sequence

import numpy as np
from scipy.special import softmax

from rsseg_cli.console import progress
from rsseg_cli.modelfile.card import Channel
from rsseg_cli.training.chips import TRAINING, Chip
from rsseg_cli.training.views import Forward, covering

_SIDE, _MARGIN = 384, 16
_SURE = 0.6  # Below this probability within the set, the label stays a set.


def narrow(
    chips: Sequence[Chip], sets: np.ndarray, teacher: Forward, channels: Sequence[Channel], multiple: int
) -> None:
    """Rewrite the training targets in place. Held-out ground keeps the labels that it came with."""
    side = -(-_SIDE // multiple) * multiple
    with progress("Teaching", len(chips)) as advance:
        for chip in chips:
            for view in covering(chip, _undecided(chip, sets), side, _MARGIN):
                target, where = chip.target[view.scored.slices], _undecided(chip, sets, view.scored.slices)
                logits = view.logits(teacher, channels, side)[:, where].T
                p = softmax(np.where(sets[target[where]], logits, -np.inf), 1)
                target[where] = np.where(p.max(1) >= _SURE, p.argmax(1) + 1, target[where])
            advance(1)


def _undecided(chip: Chip, sets: np.ndarray, part: tuple[slice, slice] = np.s_[:, :]) -> np.ndarray:
    return (chip.target[part] > sets.shape[1]) & (chip.state[part] == TRAINING)
