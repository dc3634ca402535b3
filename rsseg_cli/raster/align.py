"""Reading one grid's pixels onto another."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from rasterio.crs import CRS
from rasterio.enums import Resampling
from rasterio.warp import reproject, transform

from rsseg_cli.errors import RssegError
from rsseg_cli.raster.grid import Box, Grid

_LARGEST_READ = 2**24  # pixels
_ANY_CRS = CRS.from_epsg(3857)


class Pixels(NamedTuple):
    """Bands × rows × columns of stored values, and which pixels hold data. None means that all do."""

    values: np.ndarray
    valid: np.ndarray | None

    @property
    def mask(self) -> np.ndarray:
        return np.ones(self.values.shape[1:], bool) if self.valid is None else self.valid

    @property
    def empty(self) -> bool:
        return self.valid is not None and not self.valid.any()

    def part(self, where: tuple[slice, ...]) -> "Pixels":
        return Pixels(self.values[:, *where], None if self.valid is None else self.valid[where])


def nothing(bands: int, box: Box, dtype: str | np.dtype) -> Pixels:
    return Pixels(np.zeros((bands, *box.shape), dtype), np.zeros(box.shape, bool))


def both(first: np.ndarray | None, second: np.ndarray | None) -> np.ndarray | None:
    return second if first is None else first if second is None else first & second


def footprint(source: Grid, target: Grid, name: str) -> Box | None:
    """The box of `target`'s pixels round the ground of `source`, or None if that ground cannot be placed there."""
    if exact := target.box_of(source):
        return exact
    if not (source.georeferenced and target.georeferenced):
        raise RssegError(
            f"{name} and its partner differ in size ({source.width}×{source.height} and "
            f"{target.width}×{target.height}) and are not both georeferenced, so they cannot be aligned."
        )
    rows, columns = np.meshgrid(np.linspace(0, source.height, 9), np.linspace(0, source.width, 9))
    xs, ys = source.to_map(rows.ravel(), columns.ravel())
    if source.crs and target.crs and source.crs != target.crs:
        try:
            xs, ys = np.array(transform(source.crs, target.crs, xs, ys))
        except Exception:  # GDAL's errors for points outside a projection have no public type.
            return None
    rows, columns = target.to_pixels(xs, ys)
    if not np.isfinite([rows, columns]).all():
        return None
    return Box(math.floor(rows.min()), math.floor(columns.min()), math.ceil(rows.max()), math.ceil(columns.max()))


def covered(source: Grid, target: Grid, name: str) -> Box | None:
    """The part of `target` that lies round the ground of `source`, if any does."""
    box = footprint(source, target, name)
    return box and box.overlap(target.box)


class Aligned(NamedTuple):
    """A source of pixels. `read` takes boxes that lie inside `grid`."""

    read: Callable[[Box], Pixels]
    grid: Grid
    bands: int
    dtype: str
    name: str
    smooth: bool = False  # bilinear, where the grids differ; otherwise nearest neighbour

    def onto(self, target: Grid, box: Box) -> Pixels:
        """The pixels of a box of `target`. Whatever the source does not cover is invalid."""
        if place := target.box_of(self.grid):
            return self.padded(box.shifted(-place.top, -place.left))
        if not (target.georeferenced and self.grid.georeferenced):
            footprint(self.grid, target, self.name)  # It explains the failure.
        around = footprint(target.crop(box), self.grid, self.name)
        inside = around and around.grown(2).overlap(self.grid.box)
        pixels = nothing(self.bands, box, self.dtype)
        if inside and inside.area > _LARGEST_READ and box.area > 1:
            for part in box.split((box.shape[0] + 1) // 2, (box.shape[1] + 1) // 2):
                piece = self.onto(target, part)
                pixels.values[:, *part.within(box)], pixels.mask[part.within(box)] = piece.values, piece.mask
        elif inside:
            pixels = self._warp(self.read(inside), self.grid.crop(inside), target.crop(box))
        return pixels

    def padded(self, box: Box) -> Pixels:
        """The pixels of a box that may reach outside the grid."""
        inside = box.overlap(self.grid.box)
        if inside == box:
            return self.read(box)
        pixels = nothing(self.bands, box, self.dtype)
        if inside:
            piece = self.read(inside)
            pixels.values[:, *inside.within(box)], pixels.mask[inside.within(box)] = piece.values, piece.mask
        return pixels

    def _warp(self, pixels: Pixels, source: Grid, target: Grid) -> Pixels:
        def warp(values: np.ndarray, method: Resampling, nodata: float | None = None) -> np.ndarray:
            warped = np.zeros((*values.shape[:-2], target.height, target.width), values.dtype)
            reproject(
                values,
                warped,
                src_transform=source.transform,
                src_crs=source.crs or target.crs or _ANY_CRS,
                src_nodata=nodata,
                dst_transform=target.transform,
                dst_crs=target.crs or source.crs or _ANY_CRS,
                resampling=method,
                tolerance=0.01,
            )
            return warped

        if not self.smooth:
            return Pixels(warp(pixels.values, Resampling.nearest), warp(pixels.mask.view("u1"), Resampling.nearest) > 0)
        values = warp(np.where(pixels.mask, pixels.values, np.float32("nan")), Resampling.bilinear, math.nan)
        valid = np.isfinite(values).all(0)
        return Pixels(cast(np.where(valid, values, 0), self.dtype), valid)


def cast(values: np.ndarray, dtype: str | np.dtype) -> np.ndarray:
    """Turn averages of stored values back into their type."""
    return (np.rint(values) if np.dtype(dtype).kind in "iu" else values).astype(dtype, copy=False)
