"""`sample`: a stratified random sample of points on a map."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import shapely

from rsseg_cli.assessment.points import THIN
from rsseg_cli.console import log
from rsseg_cli.errors import RssegError, UsageError
from rsseg_cli.formats import VECTORS
from rsseg_cli.labels.coding import run_starts
from rsseg_cli.legend import Legend
from rsseg_cli.outputs import fingerprint, produce, protect
from rsseg_cli.pipeline import ahead
from rsseg_cli.products import styles, vectors
from rsseg_cli.raster import ground
from rsseg_cli.raster.classmap import ClassMap
from rsseg_cli.raster.content import provenance
from rsseg_cli.raster.file import RasterFile
from rsseg_cli.raster.grid import Box
from rsseg_cli.raster.sources import single
from rsseg_cli.raster.streaming import boxes

MAX_COUNT = 1_000_000
_RARE = 50  # points that Olofsson et al. advise for a rare class


def sample(map: str | Path, output: str | Path, *, count: int = 500, seed: int = 0, overwrite: bool = False) -> Path:
    """Write `count` points, stratified by the map's classes, with an empty `reference` to fill in."""
    path = Path(output)
    if path.suffix.lower() not in VECTORS:
        raise UsageError(f"-o must end in one of {', '.join(VECTORS)}.")
    if not 0 < count <= MAX_COUNT or seed < 0:
        raise UsageError(f"--count must be from 1 to {MAX_COUNT:,}, and --seed not negative.")
    held = ClassMap.of(RasterFile.open(single(map)))
    if not ground.pixel_size(held.grid):
        raise RssegError(
            f"{held.file.name} has no georeferencing, so its areas are unknown. `rsseg export --like` adds it."
        )
    vectors.check_format(path, held.grid)
    protect([held.file.path], [path])
    mark = fingerprint(held.file.stamp, count, seed)

    def write(draft: Path) -> None:
        strata = Strata(held)
        rows, columns, classes = strata.draw(count, np.random.default_rng(seed)).T
        sizes = np.bincount(classes, minlength=len(strata.legend))
        log.info(
            "Points by class: %s.", ", ".join(f"{c.name} {n}" for c, n in zip(strata.legend, sizes, strict=True) if n)
        )
        if sizes[sizes > 0].min() < THIN:
            log.warning(
                "Some strata are thin, with fewer than %d points, so intervals will be rough. See --count.", THIN
            )
        fields = {
            "class": np.array([category.code for category in strata.legend], np.int32)[classes],
            "stratum_ha": strata.areas.sum(0)[classes] / 1e4,
            "reference": np.full(len(classes), None, object),
        }
        points, crs = vectors.on_ground(shapely.points(columns + 0.5, rows + 0.5), held.grid)
        vectors.write_layer(draft, points, fields, crs, mark, provenance(held.file), styles.to_fill_in(strata.legend))

    return produce(path, mark, vectors.read_mark, overwrite, write)


class Strata:
    """The pixels and the true area of each class in each block of a map."""

    def __init__(self, held: ClassMap) -> None:
        self.map, self.boxes = held, boxes(held.grid.box, 16)
        self.legend: Legend = held.legend()
        self._codes = np.array([category.code for category in self.legend])
        self._area = ground.area_finder(held.grid)
        self.pixels, self.areas = map(np.array, zip(*ahead(self._measure, self.boxes, 2), strict=True))
        if not self.pixels.any():
            raise RssegError(f"{held.file.name} holds nothing but nodata.")

    def _measure(self, box: Box) -> tuple[np.ndarray, np.ndarray]:
        pixels, size = self.map.classes(box), len(self.legend)
        values, valid = pixels.values.ravel(), pixels.mask.ravel()
        starts = np.union1d(run_starts(values, valid), np.arange(0, values.size, box.shape[1]))
        lengths, (rows, columns) = np.diff(starts, append=values.size), np.divmod(starts, box.shape[1])
        areas = lengths * self._area(box.top + rows + 0.5, box.left + columns + lengths / 2)
        positions = np.full(2**16, size)
        positions[self._codes] = range(size)
        classes = np.where(valid[starts], positions[values[starts]], size)
        return np.bincount(classes, lengths, size + 1)[:size].astype(int), np.bincount(classes, areas, size + 1)[:size]

    def draw(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """Rows, columns and positions in the legend, in random order, so that any first part is a fair sample too."""
        wanted = allocated(count, self.pixels.sum(0), self.areas.sum(0))
        taken = np.zeros_like(self.pixels)
        for k, size in enumerate(wanted):
            while missing := size - taken[:, k].sum():  # Blocks are drawn by the area that they have left.
                left = self.areas[:, k] * (1 - taken[:, k] / np.maximum(1, self.pixels[:, k]))
                taken[:, k] = np.minimum(taken[:, k] + rng.multinomial(missing, left / left.sum()), self.pixels[:, k])
        return rng.permutation(np.concatenate(list(self._located(taken, rng))))

    def _located(self, taken: np.ndarray, rng: np.random.Generator) -> Iterator[np.ndarray]:
        for box, own in zip(self.boxes, taken, strict=True):
            pixels = self.map.classes(box) if own.any() else None
            for k in np.flatnonzero(own):
                assert pixels
                chosen = rng.choice(
                    np.flatnonzero((pixels.values[0] == self._codes[k]) & pixels.mask), own[k], replace=False
                )
                rows, columns = np.divmod(chosen, box.shape[1])
                yield np.column_stack([rows + box.top, columns + box.left, np.full(own[k], k)])


def allocated(count: int, pixels: np.ndarray, areas: np.ndarray) -> np.ndarray:
    """Up to half of the points go to all classes equally, and the rest by area. No class gets more than it has."""
    present = int(np.count_nonzero(pixels))
    if count < np.minimum(pixels, 2).sum():
        raise UsageError(f"--count {count} is too few: each of the {present} classes needs at least two points.")
    sizes = np.minimum(pixels, max(2, min(_RARE, count // (2 * present))))
    while missing := min(count, pixels.sum()) - sizes.sum():
        shares = np.cumsum(areas * (sizes < pixels))
        sizes = np.minimum(pixels, sizes + np.diff(np.rint(shares / shares[-1] * missing).astype(int), prepend=0))
    return sizes
