"""Where a raster's pixels lie."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
from affine import Affine
from rasterio.control import GroundControlPoint
from rasterio.crs import CRS
from rasterio.rpc import RPC
from rasterio.transform import RPCTransformer, from_gcps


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

    def to_map(self, rows: Any, columns: Any) -> tuple[Any, Any]:
        a, b, c, d, e, f = self.transform[:6]
        return a * columns + b * rows + c, d * columns + e * rows + f

    def to_pixels(self, xs: Any, ys: Any) -> tuple[Any, Any]:
        """Fractional rows and columns."""
        inverse, xs, ys = ~self.transform, xs - self.transform.c, ys - self.transform.f
        return inverse.d * xs + inverse.e * ys, inverse.a * xs + inverse.b * ys

    def crop(self, box: Box) -> "Grid":
        transform, gcps, rpcs = self.transform, self.gcps, self.rpcs
        if self.georeferenced:
            x, y = self.to_map(box.top, box.left)
            transform = Affine(transform.a, transform.b, x, transform.d, transform.e, y)
        if gcps:
            gcps = [GroundControlPoint(p.row - box.top, p.col - box.left, p.x, p.y, p.z) for p in gcps[0]], gcps[1]
        if rpcs:
            rpcs = RPC(**rpcs.to_dict() | {"line_off": rpcs.line_off - box.top, "samp_off": rpcs.samp_off - box.left})
        return Grid(*box.shape, transform, self.crs, gcps, rpcs)

    def zoomed(self, zoom: tuple[float, float]) -> "Grid":
        """The same ground from the same corner, with `zoom` times as many rows and columns."""
        a, b, c, d, e, f = self.transform[:6]
        height, width = (max(1, math.ceil(n * z - 1e-6)) for n, z in zip(self.box.shape, zoom, strict=True))
        transform = Affine(a / zoom[1], b / zoom[0], c, d / zoom[1], e / zoom[0], f)
        return replace(self, height=height, width=width, transform=transform)

    def box_of(self, other: "Grid") -> Box | None:
        """Where `other` lies in this grid's pixels, if its pixels coincide with them. Plain pictures need one size."""
        if not (self.georeferenced and other.georeferenced):
            return self.box if self.box == other.box else None
        if self.crs and other.crs and self.crs != other.crs:
            return None
        rows, columns = np.array([0, 0, other.height]), np.array([0, other.width, 0])
        found_rows, found_columns = self.to_pixels(*other.to_map(rows, columns))
        top, left = round(found_rows[0]), round(found_columns[0])
        error = max(np.abs(found_rows - rows - top).max(), np.abs(found_columns - columns - left).max())
        return other.box.shifted(top, left) if error < 0.02 else None

    def approximated(self) -> "Grid | None":
        """The affine grid nearest to this one's control points or RPCs, if it has any."""
        points, crs = self.gcps or ([], None)
        if self.rpcs and not points:
            corners = [(0, 0), (0, self.width), (self.height, 0), (self.height, self.width)]
            with RPCTransformer(self.rpcs) as model:
                points = [GroundControlPoint(*at, *model.xy(*at, self.rpcs.height_off, offset="ul")) for at in corners]
            crs = CRS.from_epsg(4326)
        rough = Grid(self.height, self.width, from_gcps(points), crs) if len(points) > 2 else None
        return rough if rough and rough.georeferenced and not rough.transform.is_degenerate else None
