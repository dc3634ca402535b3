"""`export`: a map as a COG, a picture or polygons."""

import json
import math
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Unpack

from rsseg_cli.console import log
from rsseg_cli.errors import RssegError, UsageError
from rsseg_cli.formats import VECTORS
from rsseg_cli.labels.table import load_table
from rsseg_cli.outputs import companion, fingerprint, mark_in_text, produce, protect
from rsseg_cli.products.picture import draw_map
from rsseg_cli.products.source import Source, placed
from rsseg_cli.raster.align import covered
from rsseg_cli.raster.classmap import holds_classes
from rsseg_cli.raster.content import contents, provenance
from rsseg_cli.raster.file import RasterFile
from rsseg_cli.raster.grid import Grid
from rsseg_cli.raster.layer import Reading, ReadingOptions
from rsseg_cli.raster.scene import Scene
from rsseg_cli.raster.sources import Failures, every_scene, single
from rsseg_cli.raster.streaming import stream
from rsseg_cli.raster.writer import Layout

TIFFS = (".tif", ".tiff")
MAX_DOUBTFUL = 100_000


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
    template = RasterFile.open(like) if like else None
    doubts = RasterFile.open(confidence or _confidence_beside(file)) if doubtful else None
    grid, table = placed(file, template), load_table(classes) if classes else None
    scene = _scene_under(image, reading, file, grid) if image else None
    inputs = [one for one in (file, template, doubts) if one]
    protect([*(one.path for one in inputs), *(scene.paths if scene else ())], [path])
    settings = {"min_area": min_area, "simplify": simplify, "doubtful": doubtful}
    stamps = [one.stamp for one in inputs], scene and scene.identity, table and table.identity
    mark = fingerprint(stamps, grid.transform[:6], settings, opacity, vars(reading), co or {})
    if suffix in TIFFS and not (table or min_area or holds_classes(file)):
        found = contents([file], reading, failures)
        failures.check()
        return stream(path, grid, replace(found[0].layout, cog=True), found[0].source.read, mark, co, overwrite)

    source = Source.of(file, grid, table, min_area, provenance(file) | {"RSSEG_EXPORT": json.dumps(settings)})
    source = replace(source, stated_pixel_size=reading.pixel_size)
    if not source.pixel_size and (min_area or suffix in VECTORS):
        log.info("%s has no georeferencing, so lengths and areas are in pixels (see --pixel-size).", file.name)
    if suffix in TIFFS:
        return stream(path, grid, Layout.classes(source.legend, source.tags), source.read, mark, co, overwrite)
    if suffix == ".png":
        return produce(path, mark, mark_in_text, overwrite, lambda draft: draw_map(draft, source, scene, opacity, mark))

    from rsseg_cli.products import features, vectors  # Their libraries take long to import.

    def write(draft: Path) -> None:
        if doubts and doubtful:
            features.write_doubts(draft, source, doubts, doubtful, mark)
        else:
            features.write_regions(draft, source, simplify, mark)

    vectors.check_format(path, grid)
    return produce(path, mark, vectors.read_mark, overwrite, write)


def _check_options(
    suffix: str, min_area: float, simplify: float, image: object, opacity: float, doubtful: int | None, co: object
) -> None:
    if suffix not in (*TIFFS, ".png", *VECTORS):
        raise UsageError(f"-o must end in one of .tif, .png, {', '.join(VECTORS)}.")
    if not (0 <= min_area < math.inf and 0 <= simplify < math.inf and 0 <= opacity <= 1):
        raise UsageError("--min-area and --simplify must not be negative, and --opacity lies from 0 to 1.")
    if doubtful is not None and not 0 < doubtful <= MAX_DOUBTFUL:
        raise UsageError(f"--doubtful must be from 1 to {MAX_DOUBTFUL:,} places.")
    for option, value, suffixes in [
        ("--simplify", simplify, VECTORS),
        ("--doubtful", doubtful, VECTORS),
        ("--image", image, (".png",)),
        ("--co", co, TIFFS),
    ]:
        if value and suffix not in suffixes:
            raise UsageError(f"{option} is for {', '.join(suffixes)} outputs.")


def _scene_under(image: str | Path, reading: Reading, file: RasterFile, grid: Grid) -> Scene:
    under = [scene for scene in every_scene(image, reading) if covered(scene.grid, grid, scene.name)]
    if len(under) != 1:
        raise RssegError(f"--image {image} must give one scene on the ground of {file.name}, not {len(under)}.")
    return under[0]


def _confidence_beside(file: RasterFile) -> Path:
    path = companion(Path(file.name), "confidence")
    if not path.is_file():
        raise RssegError(f"--doubtful needs {path}. Run predict with --confidence, or name the file with --confidence.")
    return path
