"""Maps and their references, read side by side on the map's grid."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from rsseg_cli.console import log
from rsseg_cli.errors import RssegError
from rsseg_cli.labels.coding import meaning, refuse_many, run_starts
from rsseg_cli.labels.label import NONE, Label, Labels
from rsseg_cli.labels.pairing import open_labels, pair, some
from rsseg_cli.labels.rasters import RasterLabels
from rsseg_cli.raster.align import footprint
from rsseg_cli.raster.classmap import ClassMap
from rsseg_cli.raster.grid import Box, Grid
from rsseg_cli.raster.sources import Failures, Inputs, find_files
from rsseg_cli.raster.streaming import boxes

if TYPE_CHECKING:
    from rsseg_cli.labels.vectors import Area

Tally = Counter[tuple[Label, Label | None]]  # pixels by reference and prediction


@dataclass(frozen=True, eq=False)
class Pair:
    map: RasterLabels
    reference: Labels
    area: "Area | None"
    background: bool

    @property
    def grid(self) -> Grid:
        return self.map.map.grid

    def boxes(self) -> Iterator[Box]:
        """The parts of the map that may have a reference."""
        extent = self.reference.extent(self.grid)
        if self.background and not isinstance(self.reference, RasterLabels):
            extent = self.grid.box
        for box in boxes(self.grid.box, 8):
            if (part := extent and box.overlap(extent)) and (not self.area or self.area.touches(self.grid, part)):
                yield part

    def read(self, box: Box) -> tuple[np.ndarray, np.ndarray]:
        truth = self.reference.read(self.grid, box)
        if self.area:
            truth = np.where(self.area.mask(self.grid, box), truth, np.int32(NONE))
        return truth, self.map.read(self.grid, box)

    def tally(self, box: Box) -> Tally:
        counts: Tally = Counter()
        found = _count(*(side.ravel() for side in self.read(box)))
        refuse_many(len({truth for truth, _, _ in found}), self.reference.name)
        refuse_many(len({claimed for _, claimed, _ in found}), self.map.name)
        for truth, claimed, pixels in found:
            if label := meaning(self.reference, truth, self.background):
                counts[label, self.map.label(claimed)] += pixels
        return counts


def _count(truth: np.ndarray, claimed: np.ndarray) -> list[tuple[int, int, int]]:
    starts = run_starts(truth, claimed)
    lengths = np.diff(starts, append=truth.size)
    if truth.dtype == claimed.dtype == np.uint8:
        counts = np.bincount(truth[starts].astype(np.uint16) << 8 | claimed[starts], lengths)
        return [(*divmod(key, 256), int(counts[key])) for key in np.flatnonzero(counts).tolist()]
    (rows, row), (columns, column) = np.unique_inverse(truth[starts]), np.unique_inverse(claimed[starts])
    keys, inverse = np.unique_inverse(row * len(columns) + column)
    found = rows[keys // len(columns)], columns[keys % len(columns)], np.bincount(inverse, lengths).astype(int)
    return list(zip(*(part.tolist() for part in found), strict=True))


def find_pairs(pred: Inputs, gt: Inputs, field: str | None, area: "Area | None", background: bool) -> list[Pair]:
    failures = Failures()
    files = find_files(pred, frozenset({"classes"}), failures)
    failures.check()
    maps, references = [RasterLabels(ClassMap.of(file)) for file in files], open_labels(gt, field)
    paired = pair([file.name for file in files], [file.stem for file in files], references, gt)
    one_map = isinstance(pred, str | Path) and Path(pred).is_file()
    used = set(map(id, paired))
    if not one_map and (lonely := [one.name for one in references if id(one) not in used]):
        raise RssegError(f"{some(lonely)}: no map of that name among {some([one.name for one in maps])}.")
    pairs = [Pair(one, other, area, background) for one, other in zip(maps, paired, strict=True)]
    apart = [one for one in pairs if not one.reference.extent(one.grid)]
    # One layer may serve many maps and touch only some; a file of shapes may be empty on purpose.
    empty = background and all(not isinstance(one.reference, RasterLabels) for one in apart)
    if apart and (len(apart) == len(pairs) or (len(references) > 1 and not empty)):
        raise RssegError(f"{apart[0].map.name} and {apart[0].reference.name} do not overlap. Check the CRS of both.")
    first = pairs[0]
    if len(used) == len(pairs) and isinstance(first.reference, RasterLabels):
        ground = footprint(first.reference.map.grid, first.grid, first.reference.name)
        if ground and (ground.overlap(first.grid.box) or ground).area < 0.8 * ground.area:
            log.info("%s reaches beyond %s. Only the map's ground is scored.", first.reference.name, first.map.name)
    return pairs
