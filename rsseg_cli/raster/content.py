"""Any raster as something to copy: imagery, a class map, or one of the layers that `predict` adds."""

import json
import math
from dataclasses import dataclass
from functools import partial

import numpy as np

from rsseg_cli.errors import RssegError
from rsseg_cli.raster import stretch
from rsseg_cli.raster.align import Aligned, Pixels
from rsseg_cli.raster.classmap import ClassMap
from rsseg_cli.raster.file import RasterFile
from rsseg_cli.raster.grid import Box, Grid
from rsseg_cli.raster.layer import Reading
from rsseg_cli.raster.scene import Scene
from rsseg_cli.raster.sources import IMAGERY, Failures, as_scenes
from rsseg_cli.raster.writer import Layout

LAYERS = frozenset({"probabilities", "confidence", "edges"})
KINDS = IMAGERY | LAYERS | {"classes"}
PLACE = "RSSEG_PLACE"  # on a tile without a geotransform: its scene's name, and its top and left there
_PROVENANCE = ("RSSEG_MODEL", "RSSEG_SETTINGS", stretch.TAG)


@dataclass(frozen=True, eq=False)
class Content:
    stem: str
    file: RasterFile  # the first, where a scene has several
    layout: Layout
    source: Aligned
    scene: Scene | None = None

    @property
    def name(self) -> str:
        return self.source.name

    @property
    def grid(self) -> Grid:
        return self.source.grid

    @property
    def paths(self) -> list[str]:
        return self.scene.paths if self.scene else [self.file.path]

    @property
    def identity(self) -> object:
        return self.scene.identity if self.scene else (self.file.stamp, self.grid.transform[:6], self.layout.legend)

    @property
    def place(self) -> tuple[str, Box] | None:
        try:
            scene, top, left = json.loads(self.file.tags.get(PLACE, ""))
            return str(scene), self.grid.box.shifted(int(top), int(left))
        except (ValueError, TypeError, OverflowError):
            return None


def kind_of(file: RasterFile) -> str:
    return file.tags.get("RSSEG_KIND") or ("classes" if file.colour_tags[0] == "palette" else "imagery")


def provenance(file: RasterFile) -> dict[str, str]:
    """The tags that say how a raster was made."""
    return {key: file.tags[key] for key in _PROVENANCE if key in file.tags}


def contents(files: list[RasterFile], reading: Reading, failures: Failures) -> list[Content]:
    found = []
    for file in files:
        with failures:
            if kind_of(file) == "classes":
                found.append(_of_classes(ClassMap.of(file)))
            elif kind_of(file) in LAYERS:
                found.append(_of_layer(file))
    scenes = as_scenes([file for file in files if kind_of(file) in IMAGERY], reading, failures)
    return found + [_of_scene(scene) for scene in scenes]


def _of_classes(classes: ClassMap) -> Content:
    file = classes.file
    if file.dtype not in ("uint8", "uint16"):
        raise RssegError(f"{file.name} is a class map of {file.dtype} values. Pass it through `rsseg export` first.")
    layout = Layout(
        "classes", file.dtype, ["class"], classes.nodata, file.masked, classes.legend(), tags=provenance(file)
    )
    return Content(file.stem, file, layout, classes.source._replace(read=classes.classes))


def _of_layer(file: RasterFile) -> Content:
    def read(box: Box) -> Pixels:
        values = file.read(box, range(1, file.count + 1))[0]
        return Pixels(values, np.isfinite(values[0]))

    layout = Layout(kind_of(file), file.dtype, file.descriptions, math.nan, tags=provenance(file))
    return Content(file.stem, file, layout, Aligned(read, file.grid, file.count, file.dtype, file.name))


def _of_scene(scene: Scene) -> Content:
    first = scene.layers[0]
    bands = [(layer, n, role) for layer in scene.layers for n, role in enumerate(layer.roles) if role]
    roles = [role for _, _, role in bands]
    names = [layer.file.descriptions[n] if role.startswith("band") else role for layer, n, role in bands]
    calibration = [layer.calibration[n] if layer.calibration else (1.0, 0.0) for layer, n, _ in bands]
    dtype, nodata, read = first.file.dtype, first.nodata, partial(first.read, wanted=roles)
    if len(scene.layers) > 1 or scene.heights:
        dtype, read = scene.dtype(scene.roles), partial(scene.stack, roles=scene.roles)
        kept = [role != "alpha" for role in roles]
        names = [name for name, keep in zip(names, kept, strict=True) if keep] + ["dsm"] * bool(scene.heights)
        calibration = [c for c, keep in zip(calibration, kept, strict=True) if keep] + [(1.0, 0.0)] * bool(
            scene.heights
        )
    masked = any(layer.file.masked or layer.nodata != nodata for layer in scene.layers if layer is not first)
    layout = Layout(
        kind_of(first.file),
        dtype,
        names,
        nodata,
        masked or first.file.masked or ("alpha" in roles and "alpha" not in names),
        calibration=calibration if set(calibration) != {(1, 0)} else None,
        tags=provenance(first.file),
    )
    return Content(scene.stem, first.file, layout, Aligned(read, scene.grid, len(names), dtype, scene.name), scene)
