"""Writing a raster from a function of boxes, in flat memory."""

from collections.abc import Callable, Mapping
from pathlib import Path

import numpy as np

from rsseg_cli.console import progress
from rsseg_cli.outputs import produce
from rsseg_cli.pipeline import ahead
from rsseg_cli.raster.align import Pixels
from rsseg_cli.raster.grid import Box, Grid
from rsseg_cli.raster.writer import BLOCK, Layout, raster_writer, read_fingerprint

_BOX_BYTES = 2**24


def boxes(box: Box, bytes_per_pixel: int) -> list[Box]:
    """Runs of whole blocks, row by row, which suits striped and tiled files alike."""
    return list(box.split(BLOCK, BLOCK * max(1, _BOX_BYTES // (BLOCK**2 * bytes_per_pixel))))


def stream(
    path: Path,
    grid: Grid,
    layout: Layout,
    read: Callable[[Box], Pixels],
    mark: str,
    options: Mapping[str, str] | None,
    overwrite: bool,
) -> Path:
    def fill(draft: Path) -> None:
        parts = boxes(grid.box, len(layout.names) * np.dtype(layout.dtype).itemsize)
        with (
            raster_writer(draft, grid, layout, mark, options) as write,
            progress(path.name, grid.box.area) as advance,
        ):
            for box, pixels in zip(parts, ahead(read, parts, 1), strict=True):
                write(box, pixels)
                advance(box.area)

    return produce(path, mark, read_fingerprint, overwrite, fill)
