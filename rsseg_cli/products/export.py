"""`export`: a map as a COG, a picture or polygons."""

import json
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Unpack

import numpy as np

from rsseg_cli.console import log
from rsseg_cli.errors import RssegError, UsageError
from rsseg_cli.labels.coding import as_codes, labels_on
from rsseg_cli.labels.rasters import RasterLabels
from rsseg_cli.labels.survey import survey
from rsseg_cli.labels.table import Side, load_table
from rsseg_cli.legend import Legend
from rsseg_cli.outputs import fingerprint, mark_in_text, produce, protect
from rsseg_cli.raster import ground
from rsseg_cli.raster.align import Pixels, footprint
from rsseg_cli.raster.classmap import ClassMap, holds_classes
from rsseg_cli.raster.content import contents, provenance
from rsseg_cli.raster.file import RasterFile
from rsseg_cli.raster.grid import Box, Grid
from rsseg_cli.raster.layer import Reading, ReadingOptions
from rsseg_cli.raster.sources import Failures, find_scenes, single
from rsseg_cli.raster.streaming import stream
from rsseg_cli.raster.writer import Layout

if TYPE_CHECKING:
    from rsseg_cli.raster.runs import Runs

RASTERS, VECTORS = (".tif", ".tiff"), (".gpkg", ".geojson", ".shp", ".fgb")
MAX_DOUBTFUL = 100_000


@dataclass(frozen=True)
class _Map:
    grid: Grid
    legend: Legend
    read: Callable[[Box], Pixels]
    tags: dict[str, str]


def export(
    map: str | Path,
    output: str | Path,
    *,
    like: str | Path | None = None,
    classes: str | Path | None = None,
    min_area: float = 0,
    simplify: float = 0,
    image: str | Path | None = None,
    opacity: float = 0.5,
    doubtful: int | None = None,
    confidence: str | Path | None = None,
    overwrite: bool = False,
    co: Mapping[str, str] | None = None,
    **imagery: Unpack[ReadingOptions],
) -> Path:
    """Write the map in the format that `output`'s suffix names."""
    path, suffix, reading, failures = Path(output), Path(output).suffix.lower(), Reading(**imagery), Failures()
    _check_options(suffix, min_area, simplify, image, opacity, doubtful, co)
    file = RasterFile.open(single(map))
    model = RasterFile.open(like) if like else None
    grid = _grid(file, model)
    inputs = [file, *filter(None, [model])]
    if suffix in RASTERS and not (classes or min_area or holds_classes(file)):
        found = contents([file], reading, failures)
        failures.check()
        protect([one.path for one in inputs], [path])
        mark = fingerprint(found[0].identity, model and model.stamp, co or {})
        return stream(path, grid, replace(found[0].layout, cog=True), found[0].source.read, mark, co, overwrite)

    source = _class_map(file, grid, classes)
    if doubtful:
        inputs.append(RasterFile.open(confidence or _confidence_beside(file)))
    scenes = find_scenes(image, reading, failures) if image else []
    failures.check()
    settings = {"min_area": min_area, "simplify": simplify, "doubtful": doubtful}
    source.tags["RSSEG_EXPORT"] = json.dumps(settings)
    identities = [one.stamp for one in inputs] + [scene.identity for scene in scenes]
    mark = fingerprint(
        identities,
        grid.transform[:6],
        source.legend,
        classes and load_table(classes).identity,
        settings,
        opacity,
        co or {},
    )
    protect([one.path for one in inputs] + [own for scene in scenes for own in scene.paths], [path])
    if not ground.pixel_size(grid) and (min_area or suffix in VECTORS):
        log.info("%s has no georeferencing, so coordinates, lengths and areas are in pixels.", file.name)

    @cache
    def runs() -> "Runs":
        from rsseg_cli.products.polygons import sieved
        from rsseg_cli.raster.runs import Runs

        found = Runs.of(source.read, grid.box)
        return sieved(found, ground.area_finder(grid), min_area) if min_area else found

    read = (lambda box: runs().read(box)) if min_area else source.read
    if suffix in RASTERS:
        return stream(path, grid, Layout.classes(source.legend, source.tags), read, mark, co, overwrite)
    if suffix == ".png":
        from rsseg_cli.products.picture import draw_map

        under = [s for s in scenes if (box := footprint(s.grid, grid, s.name)) and box.overlap(grid.box)]
        if image and len(under) != 1:
            raise RssegError(f"--image {image} must give one scene on the ground of {file.name}, not {len(under)}.")
        scene, note = next(iter(under), None), json.dumps(source.tags)
        return produce(
            path,
            mark,
            mark_in_text,
            overwrite,
            lambda draft: draw_map(draft, read, grid, source.legend, scene, opacity, note, mark),
        )

    from rsseg_cli.products import styles, vectors

    def write(draft: Path) -> None:
        shapes, fields = _doubts(source, inputs[-1], doubtful) if doubtful else _polygons(source, runs(), simplify)
        if suffix == ".geojson":  # A long straight edge bends on its way to longitude and latitude.
            shapes = vectors.shapely.segmentize(shapes, 128)
        shapes, crs = vectors.on_ground(shapes, grid)
        vectors.write_layer(
            draft, shapes, fields, crs, mark, source.tags, styles.by_class(source.legend, outlined=bool(doubtful))
        )

    vectors.check_format(path, grid)
    return produce(path, mark, vectors.read_mark, overwrite, write)


def _check_options(
    suffix: str, min_area: float, simplify: float, image: object, opacity: float, doubtful: int | None, co: object
) -> None:
    if suffix not in (*RASTERS, ".png", *VECTORS):
        raise UsageError(f"-o must end in one of .tif, .png, {', '.join(VECTORS)}.")
    if not (0 <= min_area < math.inf and 0 <= simplify < math.inf and 0 <= opacity <= 1):
        raise UsageError("--min-area and --simplify must not be negative, and --opacity lies from 0 to 1.")
    if doubtful is not None and not 0 < doubtful <= MAX_DOUBTFUL:
        raise UsageError(f"--doubtful must be from 1 to {MAX_DOUBTFUL:,} places.")
    for option, value, suffixes in [
        ("--simplify", simplify, VECTORS),
        ("--doubtful", doubtful, VECTORS),
        ("--image", image, (".png",)),
        ("--co", co, RASTERS),
    ]:
        if value and suffix not in suffixes:
            raise UsageError(f"{option} is for {', '.join(suffixes)} outputs.")


def _grid(file: RasterFile, like: RasterFile | None) -> Grid:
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


def _class_map(file: RasterFile, grid: Grid, classes: str | Path | None) -> _Map:
    held = ClassMap.of(file)
    if held.recorded and not classes:
        return _Map(grid, held.recorded, held.classes, provenance(file))
    labels = RasterLabels(held)
    table = load_table(classes) if classes else None
    found = labels_on([(labels, file.grid)])
    side: Side = "ref" if table and "ref" in table.listed and not held.recorded else "pred"
    coding = survey(found, table, background=False, side=side)
    if not coding.legend:
        raise RssegError(f"{file.name} holds nothing but nodata.")
    return _Map(grid, coding.legend, as_codes(labels, file.grid, coding, False), provenance(file))


def _confidence_beside(file: RasterFile) -> Path:
    path = Path(file.name).with_name(f"{file.stem.removesuffix('_classes')}_confidence.tif")
    if not path.is_file():
        raise RssegError(f"--doubtful needs {path}. Run predict with --confidence, or name the file with --confidence.")
    return path


def _fields(source: _Map, codes: np.ndarray, areas: np.ndarray) -> dict[str, np.ndarray]:
    names = np.full(2**16, None, object)
    names[[category.code for category in source.legend]] = [category.name for category in source.legend]
    known = ground.pixel_size(source.grid)
    return {"class": codes.astype(np.int32), "name": names[codes], "area_m2": areas if known else areas * np.nan}


def _polygons(source: _Map, runs: "Runs", simplify: float) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    from rsseg_cli.products import polygons

    shapes, areas = polygons.outlines(runs), polygons.region_areas(runs, ground.area_finder(source.grid))
    if simplify and len(shapes):
        shapes = polygons.simplified(shapes, ground.pixel_size(source.grid) or (1, 1), simplify)
        areas *= polygons.shapely.area(shapes) / runs.totals(runs.lengths)
    return shapes, _fields(source, runs.region_codes, areas)


def _doubts(source: _Map, confidence: RasterFile, count: int) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    import shapely

    from rsseg_cli.products.doubt import doubtful_places

    if confidence.count != 1 or confidence.dtype != "float32" or source.grid.box_of(confidence.grid) != source.grid.box:
        raise RssegError(f"{confidence.name} is not a confidence raster on this map's grid.")
    places = doubtful_places(source.read, confidence, count)
    top, left, bottom, right = np.array([place.box for place in places]).reshape(-1, 4).T
    areas = (bottom - top) * (right - left) * ground.area_finder(source.grid)((top + bottom) / 2, (left + right) / 2)
    ranking = {"rank": np.arange(1, len(places) + 1), "confidence": np.array([place.confidence for place in places])}
    codes = np.array([place.code for place in places], int)
    return shapely.box(left, top, right, bottom), ranking | _fields(source, codes, areas)
