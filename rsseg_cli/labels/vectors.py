"""Labels as polygons or points, and areas of interest."""

import math
from pathlib import Path

import numpy as np
import shapely
from rasterio.features import rasterize

from rsseg_cli.console import log
from rsseg_cli.errors import RssegError
from rsseg_cli.labels.label import BLANK, Label
from rsseg_cli.labels.layers import VectorLayer, in_pixels, read_layer
from rsseg_cli.legend import MAX_CLASSES, MAX_CODE, name_key
from rsseg_cli.raster.file import stamp_of
from rsseg_cli.raster.grid import Box, Grid

_USUAL_FIELDS = ("class", "class_name", "classname", "label", "landcover", "category", "class_id", "classvalue")


class Shapes:
    """A layer's shapes, ready to be burned onto any grid."""

    def __init__(self, layer: VectorLayer) -> None:
        self.layer = layer
        self.name = self.path = layer.name
        self.stamp = "".join(stamp_of(p) for p in {Path(self.path), Path(self.path).with_suffix(".dbf")} if p.exists())
        self._trees: dict[str, shapely.STRtree] = {}

    def near(self, grid: Grid, box: Box) -> tuple[np.ndarray, np.ndarray]:
        """The numbers of the shapes that may touch a box, and those shapes in the box's own pixels."""
        if not grid.georeferenced and self.layer.crs and not self.name.lower().endswith("json"):
            raise RssegError(f"{self.name} is in map coordinates, but the raster has no georeferencing to place it.")
        crs = grid.crs.to_wkt() if grid.crs and grid.georeferenced else ""
        if crs not in self._trees:
            self._trees[crs] = shapely.STRtree(self.layer.on_map(crs))
        tree = self._trees[crs]
        xs, ys = grid.to_map(*np.meshgrid([box.top, box.bottom], [box.left, box.right]))
        numbers = np.sort(tree.query(shapely.box(xs.min(), ys.min(), xs.max(), ys.max())))
        shapes = in_pixels(tree.geometries[numbers], grid)
        return numbers, shapely.transform(shapes, lambda points: points - (box.left, box.top))

    def extent(self, grid: Grid) -> Box | None:
        _, shapes = self.near(grid, grid.box)
        if not len(shapes):
            return None
        left, top, right, bottom = map(math.floor, shapely.total_bounds(shapes))
        return Box(top, left, bottom + 1, right + 1).overlap(grid.box)

    def burn(self, grid: Grid, box: Box, values: np.ndarray, fill: int) -> np.ndarray:
        """Each pixel takes the value of the shape that holds its centre; of the smallest, where shapes nest."""
        numbers, shapes = self.near(grid, box)
        burned = np.full(box.shape, fill, np.int32)
        order = [n for n in np.argsort(-shapely.area(shapes), kind="stable") if values[numbers[n]] != fill]
        if order:
            rasterize(zip(shapes[order], values[numbers[order]].tolist(), strict=True), out=burned)
        return burned


class Area(Shapes):
    """Polygons that limit the work."""

    def __init__(self, path: str | Path) -> None:
        super().__init__(read_layer(path))
        if not len(self.layer.shapes) or shapely.get_dimensions(self.layer.shapes).min() < 2:
            raise RssegError(f"{path} must hold polygons, and only polygons, to be an area of interest.")

    def touches(self, grid: Grid, box: Box) -> bool:
        return bool(shapely.intersects(self.near(grid, box)[1], shapely.box(0, 0, *box.shape[::-1])).any())

    def mask(self, grid: Grid, box: Box) -> np.ndarray:
        return self.burn(grid, box, np.ones(len(self.layer.shapes), int), 0) > 0


class VectorLabels(Shapes):
    """Without a field of classes, all shapes are one class, named after the file."""

    def __init__(self, path: str | Path, field: str | None) -> None:
        super().__init__(read_layer(path, field))
        layer = self.layer
        usual = [key for name in _USUAL_FIELDS for key in layer.fields if key.casefold() == name]
        usual = ["reference"] if self.sampled and "reference" in layer.fields else usual
        self.field = field or next(iter(usual), None)
        if self.sampled and str(self.field).casefold() == "class":
            raise RssegError(f"{path} is a sample, whose `class` is the map's own. Fill in `reference`, and use that.")
        if self.field:
            found = [as_label(value) for value in layer.field(self.field)]
            if self.field == "class" and {"name", "area_m2"} <= layer.fields.keys():  # our own polygons
                found = [
                    label and label._replace(name=name) for label, name in zip(found, layer.fields["name"], strict=True)
                ]
        else:
            found = [Label(1, Path(path).stem)] * len(layer.shapes)
        if not field:
            taken = f"classes taken from the field {self.field!r}" if self.field else "all shapes taken as one class"
            choice = f"; --field chooses among: {', '.join(layer.fields)}" * bool(layer.fields)
            log.info("%s: %s%s.", path, taken, choice)
        spellings: dict[object, Label] = {}
        found = [label and spellings.setdefault((label.code, name_key(label.name or "")), label) for label in found]
        self.labels = list(spellings.values())
        if len(self.labels) > MAX_CLASSES:
            raise RssegError(
                f"{path}: the field {self.field!r} has over {MAX_CLASSES} values, so they are not classes."
            )
        numbers = {label: number for number, label in enumerate(self.labels)}
        self.values = np.array([numbers[label] if label else BLANK for label in found], int)
        if unfilled := found.count(None):
            log.warning("%s: %d of %d shapes have no %r yet, and are left out.", path, unfilled, len(found), self.field)

    @property
    def sampled(self) -> bool:
        """Whether these are points from `rsseg sample`, whose `class` is the map's and not the truth."""
        return {"class", "stratum_ha"} <= self.layer.fields.keys()

    @property
    def points(self) -> bool:
        return bool(len(self.layer.shapes)) and shapely.get_dimensions(self.layer.shapes).max() == 0

    def read(self, grid: Grid, box: Box) -> np.ndarray:
        return self.burn(grid, box, self.values, BLANK)

    def label(self, value: int) -> Label | None:
        return self.labels[value] if value >= 0 else None


def as_label(value: object) -> Label | None:
    """A field's value: a code, even where it is stored as a real or as text, or else a name."""
    text = "" if value is None else str(value).strip()
    try:
        number = float(text or "nan")
    except ValueError:
        return Label(name=text)
    if math.isnan(number):
        return None
    return Label(int(number)) if number.is_integer() and 0 <= number < MAX_CODE else Label(name=text)
