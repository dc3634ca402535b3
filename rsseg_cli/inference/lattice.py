"""Where the windows lie. That depends on the grid and the settings alone, so any block can be computed by itself."""

import bisect
import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from rsseg_cli.raster.grid import Box

Index = tuple[int, int]


@dataclass(frozen=True)
class Axis:
    """Evenly spread windows along one side, in working pixels. The last ends at the edge, rounded up."""

    origins: tuple[int, ...]
    window: int
    stride: int

    @classmethod
    def over(cls, size: int, window: int, overlap: int, multiple: int, stride: int, *, shrink: bool) -> "Axis":
        """With `shrink`, windows are as much smaller than `window` as still gives the overlap."""
        size = _round_up(size, multiple)
        overlap = _round_up(overlap, stride)
        count = max(1, math.ceil((size - overlap) / (window - overlap)))
        if shrink:
            window = _round_up(math.ceil((size + (count - 1) * overlap) / count), multiple)
        spare = max(0, size - window) // stride
        return cls(tuple(n * spare // max(1, count - 1) * stride for n in range(count)), window, stride)

    def covering(self, start: int, stop: int) -> range:
        return range(bisect.bisect_right(self.origins, start - self.window), bisect.bisect_left(self.origins, stop))

    def taper(self, number: int) -> np.ndarray:
        """A window's weight at each of its logits. All windows' weights sum to 1 everywhere."""
        start = self.origins[number] // self.stride
        return (self._bell / self._total[start : start + len(self._bell)]).astype(np.float32)

    @cached_property
    def _bell(self) -> np.ndarray:
        length = self.window // self.stride
        return np.sin((np.arange(length) + 0.5) * np.pi / length) ** 2

    @cached_property
    def _total(self) -> np.ndarray:
        total = np.zeros((self.origins[-1] + self.window) // self.stride)
        for origin in self.origins:
            total[origin // self.stride :][: len(self._bell)] += self._bell
        return total


@dataclass(frozen=True)
class Lattice:
    rows: Axis
    columns: Axis

    @property
    def pixels(self) -> int:
        return math.prod(len(axis.origins) * axis.window for axis in (self.rows, self.columns))

    def box(self, index: Index) -> Box:
        top, left = self.rows.origins[index[0]], self.columns.origins[index[1]]
        return Box(top, left, top + self.rows.window, left + self.columns.window)

    def covering(self, box: Box) -> list[Index]:
        rows, columns = self.rows.covering(box.top, box.bottom), self.columns.covering(box.left, box.right)
        return [(row, column) for row in rows for column in columns]

    def taper(self, index: Index) -> np.ndarray:
        return np.outer(self.rows.taper(index[0]), self.columns.taper(index[1]))


def _round_up(size: int, multiple: int) -> int:
    return -(-size // multiple) * multiple
