"""Where a raster's pixels lie."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from affine import Affine
from rasterio.crs import CRS


class Box(NamedTuple):
    """A rectangle of whole pixels. `bottom` and `right` are exclusive; it may reach outside its grid."""

    top: int
    left: int
    bottom: int
    right: int

    @property
    def shape(self) -> tuple[int, int]:
        return self.bottom - self.top, self.right - self.left

    @property
    def area(self) -> int:
        return math.prod(self.shape)

    @property
    def slices(self) -> tuple[slice, slice]:
        return slice(self.top, self.bottom), slice(self.left, self.right)

    def overlap(self, other: "Box") -> "Box | None":
        top, left = max(self.top, other.top), max(self.left, other.left)
        bottom, right = min(self.bottom, other.bottom), min(self.right, other.right)
        return Box(top, left, bottom, right) if top < bottom and left < right else None

    def shifted(self, rows: int, columns: int) -> "Box":
        return Box(self.top + rows, self.left + columns, self.bottom + rows, self.right + columns)

    def within(self, outer: "Box") -> tuple[slice, slice]:
        """The slices that pick this box out of an array that holds `outer`."""
        return self.shifted(-outer.top, -outer.left).slices

    def grown(self, margin: int) -> "Box":
        return Box(self.top - margin, self.left - margin, self.bottom + margin, self.right + margin)

    def split(self, height: int, width: int) -> Iterator["Box"]:
        """Cut into boxes of at most this size, row by row."""
        for top in range(self.top, self.bottom, height):
            for left in range(self.left, self.right, width):
                yield Box(top, left, min(top + height, self.bottom), min(left + width, self.right))


@dataclass(frozen=True)
class Grid:
    """Size and georeferencing. A plain picture has the identity transform and no CRS."""

    height: int
    width: int
    transform: Affine = field(default_factory=Affine.identity)
    crs: CRS | None = None
    gcps: Any = field(default=None, compare=False)  # (points, CRS), as rasterio gives them
    rpcs: Any = field(default=None, compare=False)

    @property
    def box(self) -> Box:
        return Box(0, 0, self.height, self.width)

    @property
    def georeferenced(self) -> bool:
        """Whether the transform places the pixels on the ground."""
        return not self.transform.is_identity

    def crop(self, box: Box) -> "Grid":
        transform = self.transform * Affine.translation(box.left, box.top) if self.georeferenced else self.transform
        return replace(self, height=box.shape[0], width=box.shape[1], transform=transform)
