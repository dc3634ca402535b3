"""From the values that labels hold to the classes of a legend."""

from collections.abc import Callable, Iterable

import numpy as np

from rsseg_cli.errors import RssegError
from rsseg_cli.labels.label import BLANK, Label, Labels
from rsseg_cli.labels.survey import BACKGROUND, Survey
from rsseg_cli.legend import MAX_CLASSES, map_type
from rsseg_cli.raster.align import Pixels
from rsseg_cli.raster.grid import Box, Grid
from rsseg_cli.raster.streaming import boxes


def run_starts(*arrays: np.ndarray) -> np.ndarray:
    """Where any of these flat arrays changes. Labels come in long runs, so work done per run is cheap."""
    changes = np.zeros(arrays[0].size, bool)
    changes[0] = True
    for array in arrays:
        changes[1:] |= array[1:] != array[:-1]
    return np.flatnonzero(changes)


def recoded(values: np.ndarray, lookup: Callable[[int], int], dtype: str) -> np.ndarray:
    starts = run_starts(values.ravel())
    found, inverse = np.unique_inverse(values.ravel()[starts])
    table = np.array([lookup(value) for value in found.tolist()], dtype)
    return np.repeat(table[inverse], np.diff(starts, append=values.size)).reshape(values.shape)


def meaning(labels: Labels, value: int, background: bool) -> Label | None:
    return BACKGROUND if value == BLANK and background else labels.label(value)


def labels_on(pairs: Iterable[tuple[Labels, Grid]]) -> set[Label]:
    """Every label that lies on these grids."""
    found = set()
    for labels, grid in pairs:
        extent = labels.extent(grid)
        for box in boxes(extent, 4) if extent else ():
            values = labels.read(grid, box).ravel()
            found |= {labels.label(value) for value in np.unique(values[run_starts(values)]).tolist()}
            refuse_many(len(found), labels.name)
    return {label for label in found if label}


def refuse_many(count: int, name: str) -> None:
    if count > 4 * MAX_CLASSES:
        raise RssegError(f"{name} holds too many different values to be classes. Is it imagery, or saved as JPEG?")


def as_codes(labels: Labels, grid: Grid, survey: Survey, background: bool) -> Callable[[Box], Pixels]:
    """A reader of the labels as the legend's codes, with nodata where they name no single class."""
    dtype, nodata = map_type(category.code for category in survey.legend)

    def code(value: int) -> int:
        label = meaning(labels, value, background)
        positions = survey.classes.get(label, ()) if label else ()
        return survey.legend[positions[0]].code if len(positions) == 1 else nodata

    def read(box: Box) -> Pixels:
        codes = recoded(labels.read(grid, box), code, dtype)
        return Pixels(codes[None], codes != nodata)

    return read
