"""What labels have in common, whether they come as codes, colours, polygons or points."""

from typing import NamedTuple, Protocol

import numpy as np

from rsseg_cli.raster.grid import Box, Grid

NONE = -1  # the value of a pixel that the labels do not cover
BLANK = -2  # the value of ground on which no shape was drawn


class Label(NamedTuple):
    """What a file says of one of its values. Any part may be unknown."""

    code: int | None = None
    name: str | None = None
    colour: str | None = None
    void: bool = False  # The file calls it nodata.

    def __str__(self) -> str:
        return self.name or (str(self.code) if self.code is not None else str(self.colour))


class Labels(Protocol):
    @property
    def name(self) -> str: ...

    @property
    def path(self) -> str: ...

    @property
    def stamp(self) -> str: ...

    def extent(self, grid: Grid) -> Box | None:
        """The part of `grid` that they may label."""

    def read(self, grid: Grid, box: Box) -> np.ndarray:
        """Their values on a box of `grid`: uint8, or int32 with NONE and BLANK."""

    def label(self, value: int) -> Label | None: ...
