"""The places where a model was least sure."""

import heapq
from typing import NamedTuple

import numpy as np

from rsseg_cli.products.source import Source
from rsseg_cli.raster.file import RasterFile
from rsseg_cli.raster.grid import Box

_METRES, _PIXELS = 20, (8, 256)  # A place is about a house and its garden, within these sides.


class Place(NamedTuple):
    confidence: float
    box: Box
    code: int  # its commonest class


def doubtful_places(source: Source, confidence: RasterFile, count: int) -> list[Place]:
    """The squares of lowest mean confidence, the lowest first. No two touch, so that each teaches something new."""
    grid = confidence.grid
    side = int(np.clip(_METRES / max(source.pixel_size or (1,)), *_PIXELS))
    side = min(side, *grid.box.shape)
    lowest: list[tuple[float, Box]] = []
    for box in grid.box.split(side * (1024 // side), side * (4096 // side)):
        values = confidence.read(box, [1])[0][0]
        valid = np.isfinite(values)
        tops, lefts = (np.arange(0, size, side) for size in box.shape)
        sums, pixels = (
            np.add.reduceat(np.add.reduceat(part, lefts, 1, dtype=float), tops)
            for part in (np.where(valid, values, 0), valid)
        )
        means = np.where(pixels >= side * side / 2, sums / np.maximum(pixels, 1), np.inf)
        for row, column in zip(*np.unravel_index(np.argsort(means, None)[: 9 * count], means.shape), strict=True):
            if np.isfinite(means[row, column]):
                square = Box(0, 0, side, side).shifted(box.top + int(tops[row]), box.left + int(lefts[column]))
                lowest.append((float(means[row, column]), square.overlap(box) or box))
        lowest = heapq.nsmallest(9 * count, lowest)  # Each place that is chosen rules out eight at most.
    places: list[Place] = []
    taken = set()
    for mean, box in lowest:
        if len(places) < count and box[:2] not in taken:
            taken |= {(box.top + down * side, box.left + across * side) for down in (-1, 0, 1) for across in (-1, 0, 1)}
            if not (codes := source.read(box)).empty:
                places.append(Place(mean, box, int(np.bincount(codes.values[0][codes.mask]).argmax())))
    return places
