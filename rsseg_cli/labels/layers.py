"""Reading vector files, in formats that cannot reach the network."""

import json
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
import pyogrio
import pyogrio.raw
import shapely
from pyogrio.errors import DataLayerError, DataSourceError
from pyproj import Transformer, network

from rsseg_cli.console import log
from rsseg_cli.errors import RssegError
from rsseg_cli.raster.grid import Grid

# GDAL picks a driver by content, whatever the name, so each format's first bytes are checked.
_SIGNATURES = {".gpkg": b"SQLite format 3\0", ".shp": b"\0\0\x27\x0a", ".fgb": b"fgb\x03"}
_PREFIXES = {".geojson": "GeoJSON:", ".json": "GeoJSON:"}

network.set_network_enabled(False)


@dataclass(frozen=True, eq=False)
class VectorLayer:
    name: str
    shapes: np.ndarray
    fields: dict[str, np.ndarray]
    crs: str | None
    metadata: dict[str, str]

    def field(self, name: str) -> np.ndarray:
        matches = [name] if name in self.fields else [key for key in self.fields if key.casefold() == name.casefold()]
        if not matches:
            raise RssegError(f"{self.name} has no field {name!r}. Its fields are: {', '.join(self.fields) or 'none'}.")
        return self.fields[matches[0]]

    def on_map(self, crs: object) -> np.ndarray:
        """The shapes in another CRS. Those that it cannot hold become None."""
        if not (self.crs and crs) or (move := transformer(self.crs, str(crs))).name == "noop":
            return self.shapes
        moved = shapely.transform(self.shapes, move.transform, interleaved=False)
        moved[~np.isfinite(shapely.bounds(moved)).all(1)] = None
        return moved


@cache
def transformer(source: str, target: str) -> Transformer:
    return Transformer.from_crs(source, target, always_xy=True)


def in_pixels(shapes: np.ndarray, grid: Grid) -> np.ndarray:
    """From map coordinates to columns and rows."""
    return shapely.transform(shapes, lambda x, y: grid.to_pixels(x, y)[::-1], interleaved=False)


def address(path: Path) -> str:
    """How GDAL may open this file."""
    if not path.is_file():
        raise RssegError(f"{path} does not exist.")
    suffix = path.suffix.lower()
    if suffix in _PREFIXES:
        try:
            json.loads(path.read_bytes(), object_pairs_hook=lambda pairs: _refuse_link(pairs, path))
        except (ValueError, RecursionError) as error:
            raise RssegError(f"{path} is not valid GeoJSON: {error}.") from error
        return f"{_PREFIXES[suffix]}{path.absolute()}"
    with path.open("rb") as file:
        if suffix not in _SIGNATURES or not file.read(16).startswith(_SIGNATURES[suffix]):
            raise RssegError(f"{path} is not a GeoPackage, GeoJSON, Shapefile or FlatGeobuf.")
    return str(path.absolute())


def _refuse_link(pairs: list[tuple[str, object]], path: Path) -> dict[str, object]:
    members = {key.lower(): value for key, value in pairs}
    crs = members.get("crs")
    if isinstance(crs, dict) and str(crs.get("type")).lower().startswith(("link", "url")):
        raise RssegError(f"{path} gives its CRS as a link, which rsseg does not follow. Save it with an EPSG code.")
    return {"type": members.get("type")}


def read_layer(path: str | Path, field: str | None = None) -> VectorLayer:
    """The file's layer of shapes; among several, the one that has `field`. Invalid shapes are repaired."""
    source = address(Path(path))
    try:
        layers = [name for name, kind in pyogrio.list_layers(source) if kind]
        if len(layers) > 1 and field:
            held = {name: map(str.casefold, pyogrio.read_info(source, name)["fields"]) for name in layers}
            layers = [name for name in layers if field.casefold() in held[name]] or layers
        if len(layers) != 1:
            raise RssegError(
                f"{path} has {len(layers)} layers of shapes ({', '.join(layers)}). Save the one you mean alone."
            )
        about, _, geometry, columns = pyogrio.raw.read(source, layers[0], force_2d=True, datetime_as_string=True)
        metadata = pyogrio.read_info(source, layers[0])["layer_metadata"] if source.endswith(".gpkg") else None
    except (DataSourceError, DataLayerError) as error:
        raise RssegError(f"{path} cannot be read as vectors: {error}.") from error
    shapes = shapely.from_wkb(geometry, on_invalid="fix")
    broken = ~shapely.is_valid(shapes) & ~shapely.is_missing(shapes)
    shapes[broken] = shapely.make_valid(shapes[broken], method="structure", keep_collapsed=False)
    usable = ~(shapely.is_missing(shapes) | shapely.is_empty(shapes))
    if broken.any() or not usable.all():
        log.info(
            "%s: repaired %d invalid shapes and skipped %d empty ones.", path, (broken & usable).sum(), (~usable).sum()
        )
    fields = {name: column[usable] for name, column in zip(about["fields"], columns, strict=True)}
    return VectorLayer(str(path), shapes[usable], fields, about["crs"], metadata or {})
