"""True sizes on the ground, whatever the units and distortion of the CRS."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from rasterio.crs import CRS
from rasterio.warp import transform

from rsseg_cli.raster.grid import Grid

_WGS84 = CRS.from_epsg(4326)
_RADIUS, _ECCENTRICITY2 = 6378137.0, 0.00669437999014
_KNOTS = 65


def on_earth(crs: CRS | None) -> bool:
    return bool(crs and (crs.is_projected or crs.is_geographic))


def steps(grid: Grid, rows: Any, columns: Any) -> np.ndarray:
    """At each of N places, the metres east and north of a step of one column and of one row: N×2×2."""
    rows, columns = np.atleast_1d(rows).astype(float), np.atleast_1d(columns).astype(float)
    xs, ys = grid.to_map(
        np.concatenate([rows, rows, rows - 0.5, rows + 0.5]),
        np.concatenate([columns - 0.5, columns + 0.5, columns, columns]),
    )
    if not on_earth(grid.crs):  # Local coordinates count as metres.
        return np.diff(np.stack([xs, ys], -1).reshape(2, 2, -1, 2), axis=1)[:, 0].swapaxes(0, 1)
    longitude, latitude = np.radians(transform(grid.crs, _WGS84, xs, ys)).reshape(2, 2, 2, -1)
    middle = latitude.mean(1)
    curvature = 1 - _ECCENTRICITY2 * np.sin(middle) ** 2
    turn = (longitude[:, 1] - longitude[:, 0] + math.pi) % math.tau - math.pi
    east = turn * _RADIUS * np.cos(middle) / np.sqrt(curvature)
    north = (latitude[:, 1] - latitude[:, 0]) * _RADIUS * (1 - _ECCENTRICITY2) / curvature**1.5
    return np.stack([east, north], -1).swapaxes(0, 1)


def pixel_size(grid: Grid) -> tuple[float, float] | None:
    """A central pixel's height and width in metres, or None where the grid does not say."""
    if not grid.georeferenced:
        rough = grid.approximated()
        return pixel_size(rough) if rough else None
    if not on_earth(grid.crs) and abs(grid.transform.determinant) < 1e-6:
        return None  # Probably degrees, from a world file that came without its CRS.
    width, height = np.hypot(*steps(grid, grid.height / 2, grid.width / 2)[0].T)
    nominal = np.hypot(grid.transform[:2], grid.transform[3:5])[::-1]
    if np.allclose((height, width), nominal, rtol=0.01):  # UTM and the like: 0.2 m stays 0.2 m from file to file.
        height, width = nominal
    return float(f"{height:.4g}"), float(f"{width:.4g}")


def pixel_areas(grid: Grid, rows: Any, columns: Any) -> np.ndarray:
    """The area in square metres of a pixel at each of these places."""
    return np.abs(np.linalg.det(steps(grid, rows, columns)))


def area_finder(grid: Grid) -> Callable[[Any, Any], np.ndarray]:
    """A quick `pixel_areas` for millions of places. It interpolates a lattice, and gives 1 on a plain picture."""
    placed = grid if grid.georeferenced else grid.approximated() or grid
    knots = np.meshgrid(*(np.linspace(0.5, side - 0.5, _KNOTS) for side in grid.box.shape), indexing="ij")
    table = pixel_areas(placed, knots[0].ravel(), knots[1].ravel()).reshape(_KNOTS, _KNOTS)

    def find(rows: Any, columns: Any) -> np.ndarray:
        (down, row), (across, column) = (
            np.modf(np.clip((at - 0.5) / max(1, side - 1) * (_KNOTS - 1), 0, _KNOTS - 1.000001))
            for at, side in zip((rows, columns), grid.box.shape, strict=True)
        )
        row, column = row.astype(int), column.astype(int)
        upper, lower = (table[r, column] * (1 - across) + table[r, column + 1] * across for r in (row, row + 1))
        return upper * (1 - down) + lower * down

    return find
