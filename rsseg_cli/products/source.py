"""The map that `export` starts from: placed, with a legend, and rid of specks."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from rsseg_cli.errors import RssegError
from rsseg_cli.labels.coding import as_codes, labels_on
from rsseg_cli.labels.rasters import RasterLabels
from rsseg_cli.labels.survey import survey
from rsseg_cli.labels.table import ClassTable, Side
from rsseg_cli.legend import Legend
from rsseg_cli.raster import ground
from rsseg_cli.raster.align import Pixels
from rsseg_cli.raster.classmap import ClassMap
from rsseg_cli.raster.file import RasterFile
from rsseg_cli.raster.grid import Box, Grid

if TYPE_CHECKING:
    from rsseg_cli.raster.runs import Runs


@dataclass(frozen=True)
class Source:
    grid: Grid
    legend: Legend
    codes: Callable[[Box], Pixels]
    min_area: float
    tags: dict[str, str]
    stated_pixel_size: float | None = None

    @classmethod
    def of(
        cls, file: RasterFile, grid: Grid, table: ClassTable | None, min_area: float, tags: dict[str, str]
    ) -> "Source":
        held = ClassMap.of(file)
        if held.recorded and not table:
            return cls(grid, held.recorded, held.classes, min_area, tags)
        labels = RasterLabels(held)
        side: Side = "ref" if table and "ref" in table.listed and not held.recorded else "pred"
        coding = survey(labels_on([(labels, file.grid)]), table, background=False, side=side)
        if not coding.legend:
            raise RssegError(f"{file.name} holds nothing but nodata.")
        return cls(grid, coding.legend, as_codes(labels, file.grid, coding, False), min_area, tags)

    @cached_property
    def pixel_size(self) -> tuple[float, float] | None:
        stated = self.stated_pixel_size
        return (stated, stated) if stated else ground.pixel_size(self.grid)

    @cached_property
    def pixel_areas(self) -> Callable[[Any, Any], np.ndarray]:
        """By rows and columns."""
        if stated := self.stated_pixel_size:
            return lambda rows, columns: np.full(np.shape(rows), stated**2, float)
        return ground.area_finder(self.grid)

    @cached_property
    def runs(self) -> "Runs":
        from rsseg_cli.products.polygons import sieved  # Its libraries take long to import.
        from rsseg_cli.raster.runs import Runs

        found = Runs.of(self.codes, self.grid.box)
        return sieved(found, self.pixel_areas, self.min_area) if self.min_area else found

    def read(self, box: Box) -> Pixels:
        return self.runs.read(box) if self.min_area else self.codes(box)


def placed(file: RasterFile, like: RasterFile | None) -> Grid:
    if not like:
        return file.grid
    if like.grid.box != file.grid.box:
        raise RssegError(
            f"{file.name} is {file.grid.width}×{file.grid.height} pixels and {like.name} is "
            f"{like.grid.width}×{like.grid.height}, so they cannot share georeferencing."
        )
    if not (like.grid.georeferenced or like.grid.approximated()):
        raise RssegError(f"{like.name} has no georeferencing to give.")
    if file.grid.georeferenced and file.grid.crs and like.grid.box_of(file.grid) != like.grid.box:
        raise RssegError(f"{file.name} already lies elsewhere than {like.name}. --like is for plain masks.")
    return like.grid
