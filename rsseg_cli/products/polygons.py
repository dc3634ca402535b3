"""From runs to polygons. Neighbours get the same vertices, so the result is a valid coverage."""

from collections.abc import Callable
from typing import Any

import numpy as np
import shapely
from scipy.sparse import csr_array
from scipy.sparse.csgraph import breadth_first_order, connected_components

from rsseg_cli.raster.runs import VOID, Runs

Areas = Callable[[Any, Any], np.ndarray]  # a pixel's area at each row and column


def region_areas(runs: Runs, areas: Areas) -> np.ndarray:
    return runs.totals(runs.lengths * areas(*runs.centres))


def sieved(runs: Runs, areas: Areas, least: float) -> Runs:
    """Each region below `least` takes the class of its largest neighbour. One with only nodata round it stays."""
    while True:
        sizes = region_areas(runs, areas)
        by_size = np.argsort(sizes, kind="stable")
        rank = np.argsort(by_size)
        first, second = (runs.regions[side] for side in runs.neighbours)
        largest = rank.copy()
        np.maximum.at(largest, first, rank[second])
        np.maximum.at(largest, second, rank[first])
        heir = np.where(sizes < least, by_size[largest], np.arange(len(sizes)))
        if (heir == np.arange(len(sizes))).all():
            return runs
        while (heir[heir] != heir).any():
            heir = heir[heir]
        runs = runs.recoded(np.append(runs.region_codes[heir], np.int32(VOID))[runs.regions])


def outlines(runs: Runs) -> np.ndarray:
    """One polygon for each region, in columns and rows."""
    if runs.regions.max() == VOID:
        return np.empty(0, object)
    points, around = _corners(runs)
    corner, region, successor = _edges(points, around, runs.pitch)
    order, first, lengths = _rings(successor, region)
    ends = np.cumsum(lengths)
    rows, columns = np.divmod(points[corner[np.insert(order, ends, first)]], runs.pitch)
    ring_offsets = np.append(0, ends + np.arange(1, len(ends) + 1))
    polygon_offsets = np.append(0, np.cumsum(np.bincount(region[first])))
    coordinates = np.column_stack([columns, rows]) - 1.0
    return shapely.from_ragged_array(shapely.GeometryType.POLYGON, coordinates, (ring_offsets, polygon_offsets))


def _corners(runs: Runs) -> tuple[np.ndarray, np.ndarray]:
    """Where an outline turns or meets another, and the regions there: north-east, south-east, south-west, north-west.

    A point is named by the position of the pixel to its south-east.
    """
    points = np.concatenate([runs.starts[1:], runs.starts[1:] + runs.pitch])
    points.sort(kind="stable")
    points = points[np.append(True, points[1:] != points[:-1])]
    ne, se, sw, nw = around = np.stack(
        [runs.regions[runs.at(points - back)] for back in (runs.pitch, 0, 1, runs.pitch + 1)]
    )
    turns = (ne != se) | (nw != sw)
    return points[turns], around[:, turns].T.copy()


def _edges(points: np.ndarray, around: np.ndarray, pitch: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The edges that leave each corner eastward, southward, westward or northward with a region on their left.

    Returns each edge's corner, its region, and the edge that follows it.
    """
    exists = (around != np.roll(around, -1, 1)) & (around != VOID)
    corner, heading = (part.astype(np.int32) for part in np.nonzero(exists))
    by_column = np.argsort(points % pitch, kind="stable").astype(np.int32)
    rank = np.empty_like(by_column)
    rank[by_column] = np.arange(len(points))
    step = np.where(heading < 2, np.int32(1), np.int32(-1))
    end = np.where(heading % 2 == 0, corner + step, by_column.take(rank[corner] + step, mode="clip"))
    region = around[corner, heading]
    # Turning right first carries a ring across a diagonal touch of its own region, so that no ring touches itself.
    right = (heading + 1) % 4
    onward = np.where(
        around[end, right] == region, right, np.where(around[end, heading] == region, heading, (heading + 3) % 4)
    )
    numbers = np.cumsum(exists.ravel(), dtype=np.int32).reshape(-1, 4) - 1
    return corner, region, numbers[end, onward]


def _rings(successor: np.ndarray, region: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """All edges, ring by ring and each region's shell first; each ring's first edge; and its length."""
    count = len(successor)

    def graph(links: np.ndarray) -> csr_array:
        return csr_array((np.ones(count), links, np.arange(count + 1, dtype=np.int32)), shape=(count, count))

    rings, ring = connected_components(graph(successor), connection="strong")
    first = np.full(rings, count, np.int32)
    np.minimum.at(first, ring, np.arange(count, dtype=np.int32))
    first = first[np.lexsort((first, region[first]))]
    # With each ring opened and tied to the next, one walk visits them all.
    following = np.arange(count, dtype=np.int32)
    following[first] = np.roll(first, -1)
    order = breadth_first_order(graph(following[successor]), first[0], return_predecessors=False)
    return order, first, np.bincount(ring)[ring[first]]


def simplified(polygons: np.ndarray, pixel_size: tuple[float, float], metres: float) -> np.ndarray:
    """Shared edges are simplified once, and the map's own outline not at all."""
    stretch = np.array([2.0 ** round(np.log2(pixel_size[1] / pixel_size[0])), 1])  # A power of two is undone exactly.
    square = shapely.transform(polygons, lambda points: points * stretch)
    result = shapely.coverage_simplify(square, metres / pixel_size[0], simplify_boundary=False)
    return shapely.transform(result, lambda points: points / stretch)
