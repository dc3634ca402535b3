"""`mosaic`: joining tiles of imagery, classes or probabilities."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Unpack

import numpy as np

from rsseg_cli.errors import RssegError
from rsseg_cli.legend import Category, Legend, name_key
from rsseg_cli.outputs import fingerprint, output_paths, protect
from rsseg_cli.raster.align import Pixels, footprint
from rsseg_cli.raster.canvas import Places
from rsseg_cli.raster.content import KINDS, LAYERS, Content, contents, kind_of
from rsseg_cli.raster.file import RasterFile
from rsseg_cli.raster.grid import Box
from rsseg_cli.raster.layer import Reading, ReadingOptions
from rsseg_cli.raster.opening import MAX_SIDE
from rsseg_cli.raster.sources import Failures, Inputs, find_files
from rsseg_cli.raster.streaming import boxes, stream
from rsseg_cli.raster.writer import Layout

MAX_EMPTINESS = 10_000  # how many times its tiles' area a mosaic of over a gigapixel may have
_OWN = "RSSEG_MOSAIC"


def mosaic(
    tiles: Inputs,
    output: str | Path,
    *,
    warp: bool = False,
    overwrite: bool = False,
    co: Mapping[str, str] | None = None,
    **imagery: Unpack[ReadingOptions],
) -> Path:
    """Join tiles on the grid of the first by name. Where they overlap, probabilities blend; else the first wins."""
    (path,), failures = output_paths(["mosaic"], output, ""), Failures()
    files = _of_one_kind(find_files(tiles, KINDS, failures), path)
    found = contents(files, Reading(**imagery), failures)
    failures.check()  # A mosaic with a hole in it would be a wrong map.
    protect([source for one in found for source in one.paths], [path])
    places = Places([_place(one, found[0], warp) for one in found])
    origin, union = places.boxes[0], places.union
    if max(union.shape) > MAX_SIDE or union.area > max(10**9, MAX_EMPTINESS * sum(box.area for box in places.boxes)):
        raise RssegError(
            f"These tiles lie too far apart: their mosaic would be {union.shape[1]:,}×{union.shape[0]:,} pixels."
        )
    grid = found[0].grid.crop(union.shifted(-origin.top, -origin.left))
    places = Places([box.shifted(-union.top, -union.left) for box in places.boxes])
    exact = [not warp or bool(grid.box_of(one.grid)) or not grid.georeferenced for one in found]
    layout = _layout(found, whole=all(exact) and _covers(places))
    join = _blended if layout.kind in LAYERS else _pasted

    def read(box: Box) -> Pixels:
        parts = []
        for n in places.touching(box):
            place, part = places.boxes[n], box.overlap(places.boxes[n]) or box
            source = found[n].source
            values, valid = source.read(part.shifted(-place.top, -place.left)) if exact[n] else source.onto(grid, part)
            names = list(found[n].layout.names)
            values = values if names == list(layout.names) else values[[names.index(name) for name in layout.names]]
            parts.append((Pixels(values, valid), part, place, exact[n] and _same_nodata(found[n].layout, layout)))
        return join(layout, box, parts)

    return stream(path, grid, layout, read, fingerprint([one.identity for one in found], warp, co or {}), co, overwrite)


def _of_one_kind(files: list[RasterFile], output: Path) -> list[RasterFile]:
    """Among maps, their extra layers are passed over; so is this very mosaic, left in the folder by an earlier run."""
    files = [f for f in files if _OWN not in f.tags or Path(f.path).resolve() != output.resolve()] or files
    if any(kind_of(file) == "classes" for file in files):
        files = [file for file in files if kind_of(file) not in LAYERS]
    examples = {kind_of(file): file.name for file in files}
    if len(examples) > 1:
        raise RssegError(
            f"A mosaic joins one kind of raster, but {' and '.join(f'{n} holds {k}' for k, n in examples.items())}."
        )
    return sorted(files, key=lambda file: file.path)


def _place(one: Content, first: Content, warp: bool) -> Box:
    if not (one.grid.georeferenced and first.grid.georeferenced):
        if one.place and first.place and one.place[0] == first.place[0]:
            return one.place[1]
        if one is first:
            return one.grid.box
        bare = first if one.grid.georeferenced else one
        raise RssegError(f"{bare.name} has no geotransform, so its place among the others is unknown.")
    if bool(one.grid.crs) != bool(first.grid.crs):
        raise RssegError(f"Only one of {one.name} and {first.name} has a CRS. Give the other one too.")
    box = first.grid.box_of(one.grid) or (footprint(one.grid, first.grid, one.name) if warp else None)
    if not box:
        cause = "is in another CRS than" if one.grid.crs != first.grid.crs else "is not on the pixel grid of"
        raise RssegError(
            f"{one.name} {cause} {first.name}." + " --warp resamples it, by nearest neighbour." * (not warp)
        )
    return box


def _covers(places: Places) -> bool:
    for box in boxes(places.union, 1):
        covered = np.zeros(box.shape, bool)
        for n in places.touching(box):
            covered[(box.overlap(places.boxes[n]) or box).within(box)] = True
        if not covered.all():
            return False
    return True


def _same_nodata(first: Layout, second: Layout) -> bool:
    return str(first.nodata and float(first.nodata)) == str(second.nodata and float(second.nodata))  # NaN too


def _layout(found: Sequence[Content], *, whole: bool) -> Layout:
    first = found[0].layout
    tags = {key: value for key, value in first.tags.items() if all(one.layout.tags.get(key) == value for one in found)}
    agreed = all(_same_nodata(one.layout, first) for one in found)
    masked = any(one.layout.masked for one in found)
    layout = replace(first, tags=tags | {_OWN: str(len(found))}, masked=masked)
    if first.kind == "classes":
        legend = _legend(found)
        if agreed and first.nodata is not None and all(one.layout.dtype == first.dtype for one in found):
            return replace(layout, legend=legend, cog=True)
        return Layout.classes(legend, layout.tags)
    for one in found:
        ours, theirs = (
            (
                sorted(
                    zip(map(str, each.names), each.calibration or [(1.0, 0.0)] * len(each.names), strict=True), key=str
                ),
                each.dtype,
            )
            for each in (first, one.layout)
        )
        if ours != theirs or (list(first.names) != list(one.layout.names) and len(set(first.names)) < len(first.names)):
            raise RssegError(
                f"{one.name} and {found[0].name} differ in their bands, bit depth or scaling. "
                "If they do hold the same bands, name them with --bands."
            )
    if agreed and (whole or first.nodata is not None or "alpha" in first.names):
        return layout
    if np.dtype(first.dtype).kind == "f":
        return replace(layout, nodata=math.nan)
    return replace(layout, nodata=None, masked=True)  # No value is known to be free.


def _legend(found: Sequence[Content]) -> Legend:
    known: dict[int, tuple[Category, str]] = {}
    for one in found:
        for category in one.layout.legend:
            other, name = known.setdefault(category.code, (category, one.name))
            if category.named and other.named and name_key(category.name) != name_key(other.name):
                raise RssegError(
                    f"Class {category.code} is {category.name!r} in {one.name}, but {other.name!r} in {name}."
                )
    return tuple(known[code][0] for code in sorted(known))


Part = tuple[Pixels, Box, Box, bool]  # pixels, where they go, their whole tile, and whether its nodata can be copied


def _pasted(layout: Layout, box: Box, parts: list[Part]) -> Pixels:
    values = np.full((len(layout.names), *box.shape), layout.nodata or 0, layout.dtype)
    filled = np.zeros(box.shape, bool)
    for pixels, part, _, verbatim in parts:
        where = part.within(box)
        if (verbatim or pixels.valid is None) and not filled[where].any():
            values[:, *where] = pixels.values
        else:
            free = ~filled[where] if verbatim else ~filled[where] & pixels.mask
            np.copyto(values[:, *where], pixels.values, casting="unsafe", where=free)
        filled[where] |= pixels.mask
    return Pixels(values, filled if layout.masked else None)


def _blended(layout: Layout, box: Box, parts: list[Part]) -> Pixels:
    """Each tile weighs most at its centre. Sums in float64 give equal values back exactly."""
    total, weights = np.zeros((len(layout.names), *box.shape)), np.zeros(box.shape)
    for pixels, part, tile, _ in parts:
        rows, columns = np.arange(part.top, part.bottom), np.arange(part.left, part.right)
        down, across = (
            np.minimum(rows - tile.top + 1, tile.bottom - rows),
            np.minimum(columns - tile.left + 1, tile.right - columns),
        )
        weight = np.outer(down, across) * pixels.mask
        total[:, *part.within(box)] += np.where(pixels.mask, pixels.values, 0) * weight
        weights[part.within(box)] += weight
    return Pixels((total / np.maximum(weights, 1)).astype(layout.dtype), weights > 0)
