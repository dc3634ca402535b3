"""A map's regions, or its doubtful places, as a vector layer."""

from pathlib import Path

import numpy as np
import shapely

from rsseg_cli.errors import RssegError
from rsseg_cli.products import polygons, styles
from rsseg_cli.products.doubt import doubtful_places
from rsseg_cli.products.source import Source
from rsseg_cli.products.vectors import on_ground, write_layer
from rsseg_cli.raster.file import RasterFile

_LONGEST_EDGE = 128  # pixels; a longer one would bend on its way to longitude and latitude


def write_regions(path: Path, source: Source, simplify: float, mark: str) -> None:
    runs = source.runs
    shapes, areas = polygons.outlines(runs), polygons.region_areas(runs, source.pixel_areas)
    if simplify and len(shapes):
        shapes = polygons.simplified(shapes, source.pixel_size or (1, 1), simplify)
        areas *= shapely.area(shapes) / runs.totals(runs.lengths)
    _write(path, source, shapes, _fields(source, runs.region_codes, areas), mark, styles.by_class(source.legend))


def write_doubts(path: Path, source: Source, confidence: RasterFile, count: int, mark: str) -> None:
    if confidence.count != 1 or confidence.dtype != "float32" or source.grid.box_of(confidence.grid) != source.grid.box:
        raise RssegError(f"{confidence.name} is not a confidence raster on this map's grid.")
    places = doubtful_places(source, confidence, count)
    top, left, bottom, right = np.array([place.box for place in places]).reshape(-1, 4).T
    areas = (bottom - top) * (right - left) * source.pixel_areas((top + bottom) / 2, (left + right) / 2)
    fields = {"rank": np.arange(1, len(places) + 1), "confidence": np.array([place.confidence for place in places])}
    fields |= _fields(source, np.array([place.code for place in places], int), areas)
    _write(
        path, source, shapely.box(left, top, right, bottom), fields, mark, styles.by_class(source.legend, outlined=True)
    )


def _fields(source: Source, codes: np.ndarray, areas: np.ndarray) -> dict[str, np.ndarray]:
    names = np.full(2**16, None, object)
    names[[category.code for category in source.legend]] = [category.name for category in source.legend]
    areas = areas if source.pixel_size else areas * np.nan
    return {"class": codes.astype(np.int32), "name": names[codes], "area_m2": areas}


def _write(
    path: Path, source: Source, shapes: np.ndarray, fields: dict[str, np.ndarray], mark: str, style: str
) -> None:
    shapes = shapely.segmentize(shapes, _LONGEST_EDGE) if path.suffix.lower() == ".geojson" else shapes
    shapes, crs = on_ground(shapes, source.grid)
    write_layer(path, shapes, fields, crs, mark, source.tags, style)
