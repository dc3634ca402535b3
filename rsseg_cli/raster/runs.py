"""A class map as runs of equal pixels. Its regions then take memory by their outlines, not by their area."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from rsseg_cli.pipeline import ahead
from rsseg_cli.raster.align import Pixels
from rsseg_cli.raster.grid import Box
from rsseg_cli.raster.streaming import boxes

VOID = -1


@dataclass(frozen=True, eq=False)
class Runs:
    """The map is framed by one VOID pixel all round, and then read row by row as one line."""

    box: Box
    starts: np.ndarray
    codes: np.ndarray

    @classmethod
    def of(cls, read: Callable[[Box], Pixels], box: Box) -> "Runs":
        pitch = box.right + 2

        def scan(part: Box) -> tuple[np.ndarray, np.ndarray]:
            values, valid = read(part)
            begins = np.ones(part.shape, bool)
            np.not_equal(values[0, :, 1:], values[0, :, :-1], out=begins[:, 1:])
            if valid is not None:
                begins[:, 1:] |= valid[:, 1:] != valid[:, :-1]
            rows, columns = np.divmod(np.flatnonzero(begins), part.shape[1])
            codes = values[0, rows, columns].astype(np.int32)
            codes = codes if valid is None else np.where(valid[rows, columns], codes, np.int32(VOID))
            return (rows + part.top + 1) * pitch + columns + part.left + 1, codes

        frame = np.append(np.arange(1, box.bottom + 1) * pitch + pitch - 1, 0)
        parts = [*ahead(scan, boxes(box, 4), 2), (frame, np.full(len(frame), VOID, np.int32))]
        starts, codes = map(np.concatenate, zip(*parts, strict=True))
        order = np.argsort(starts, kind="stable")
        return cls(box, starts[order], codes[order]).recoded(codes[order])

    def recoded(self, codes: np.ndarray) -> "Runs":
        kept = np.append(True, codes[1:] != codes[:-1])
        return Runs(self.box, self.starts[kept], codes[kept])

    @property
    def pitch(self) -> int:
        return self.box.right + 2

    @property
    def lengths(self) -> np.ndarray:
        return np.diff(self.starts, append=(self.box.bottom + 2) * self.pitch)

    @property
    def centres(self) -> tuple[np.ndarray, np.ndarray]:
        """Each run's middle, as a row and a column of the map."""
        rows, columns = np.divmod(self.starts, self.pitch)
        return rows - 0.5, columns - 1 + self.lengths / 2

    def at(self, positions: np.ndarray) -> np.ndarray:
        """The run that holds each position of the line."""
        return (np.searchsorted(self.starts, positions, "right") - 1).astype(np.int32)

    @cached_property
    def neighbours(self) -> tuple[np.ndarray, np.ndarray]:
        """Every two runs that share a side. Of two that overlap, one starts above or below the other."""
        own = np.flatnonzero(self.codes != VOID).astype(np.int32)
        others = np.concatenate(
            [self.at(self.starts[own] - self.pitch), self.at(self.starts[own] + self.pitch), own + 1]
        )
        real = self.codes[others] != VOID
        return np.tile(own, 3)[real], others[real]

    @cached_property
    def regions(self) -> np.ndarray:
        """Each run's 4-connected region, numbered from 0, or VOID."""
        first, second = self.neighbours
        same = self.codes[first] == self.codes[second]
        links = coo_array((np.ones(same.sum(), bool), (first[same], second[same])), shape=(len(self.codes),) * 2)
        count, found = connected_components(links, directed=False)
        real = np.zeros(count, bool)
        real[found[self.codes != VOID]] = True
        return np.where(real, np.cumsum(real) - 1, VOID).astype(np.int32)[found]

    def totals(self, amounts: np.ndarray) -> np.ndarray:
        """From an amount for each run to one for each region."""
        return np.bincount(self.regions + 1, amounts)[1:]

    @property
    def region_codes(self) -> np.ndarray:
        codes = np.empty(self.regions.max() + 2, np.int32)
        codes[self.regions] = self.codes
        return codes[:-1]

    def painted(self, values: np.ndarray, box: Box) -> np.ndarray:
        """A box of the map in which each run has its value."""
        lefts = np.arange(box.top + 1, box.bottom + 1) * self.pitch + box.left + 1
        first, last = self.at(lefts), self.at(lefts + box.shape[1] - 1)
        counts = last - first + 1
        runs = np.arange(counts.sum()) + np.repeat(first - (np.cumsum(counts) - counts), counts)
        left = np.repeat(lefts, counts)
        widths = np.minimum(self.starts[runs + 1], left + box.shape[1]) - np.maximum(self.starts[runs], left)
        return np.repeat(values[runs], widths).reshape(box.shape)

    def read(self, box: Box) -> Pixels:
        codes = self.painted(self.codes, box)
        return Pixels(codes[None], codes != VOID)
