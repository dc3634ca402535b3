"""Showing chips to a network, a square at a time."""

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
    """A square of a chip. Only the pixels in `scored` count here; the rest are their context."""

    chip: Chip
    box: Box
    scored: Box

    @property
    def target(self) -> np.ndarray:
        """The held-out labels."""
        return self.chip.target[self.scored.slices] * (self.chip.state[self.scored.slices] == HELD_OUT)

    def inputs(self, channels: Sequence[Channel], side: int, without: Sequence[str] = ()) -> np.ndarray:
        chip = self.chip
        bands = physical(chip.values[:, *self.box.slices], chip.roles, chip.scaling)
        bands = {role: band for role, band in bands.items() if role not in without}
        x = network_input(bands, chip.state[self.box.slices] != VOID, chip.scaling, channels)
        return np.pad(x, [(0, 0), (0, side - x.shape[1]), (0, side - x.shape[2])], mode="symmetric")[None]

    def logits(
        self, forward: Forward, channels: Sequence[Channel], side: int, without: Sequence[str] = ()
    ) -> np.ndarray:
        coarse = forward(self.inputs(channels, side, without))[0]
        zoom = side / coarse.shape[-1]
        scored = self.scored.shifted(-self.box.top, -self.box.left)
        return resample(coarse, Box(0, 0, *coarse.shape[1:]), scored, (zoom, zoom))


def covering(chip: Chip, wanted: np.ndarray, side: int, margin: int) -> Iterator[View]:
    """Cover the wanted pixels, starting each square at the first that is still uncovered."""
    whole = Box(0, 0, *chip.box.shape)
    inner = side if max(whole.shape) <= side else side - 2 * margin
    for top in range(0, whole.bottom, inner):
        columns = np.flatnonzero(wanted[top : top + inner].any(0))
        while columns.size:
            left = int(columns[0])
            scored = Box(top, left, top + inner, left + inner).overlap(whole) or whole
            columns = columns[columns >= scored.right]
            corner = [max(0, min(at - margin, n - side)) for at, n in zip(scored[:2], whole.shape, strict=True)]
            yield View(chip, Box(0, 0, side, side).shifted(*corner).overlap(whole) or whole, scored)
