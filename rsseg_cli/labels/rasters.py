"""Labels in a raster."""

from dataclasses import dataclass

import numpy as np

from rsseg_cli.labels.label import NONE, Label
from rsseg_cli.raster.align import covered
from rsseg_cli.raster.classmap import ClassMap
from rsseg_cli.raster.grid import Box, Grid


@dataclass(frozen=True)
class RasterLabels:
    map: ClassMap

    @property
    def name(self) -> str:
        return self.map.file.name

    @property
    def path(self) -> str:
        return self.map.file.path

    @property
    def stamp(self) -> str:
        return self.map.file.stamp

    def extent(self, grid: Grid) -> Box | None:
        return covered(self.map.grid, grid, self.name)

    def read(self, grid: Grid, box: Box) -> np.ndarray:
        values, valid = self.map.source.onto(grid, box)
        return values[0] if valid is None else np.where(valid, values[0], np.int32(NONE))

    def label(self, value: int) -> Label | None:
        void = value == self.map.nodata
        if value == NONE:
            return None
        if self.map.coloured:
            grey = value & 255 if value == (value & 255) * 0x010101 else None  # A mask saved as RGB still has codes.
            return Label(grey, None, f"#{value:06x}", void)
        return Label(value, self.map.names.get(value), self.map.palette.get(value), void)
