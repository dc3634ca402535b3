"""The one writer of vector files."""

import json
import warnings
from collections.abc import Mapping
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pyogrio
import pyogrio.raw
import shapely
from pyogrio.errors import DataLayerError, DataSourceError, FeatureError
from rasterio.transform import GCPTransformer, RPCTransformer

from rsseg_cli import __version__
from rsseg_cli.errors import RssegError
from rsseg_cli.formats import VECTORS
from rsseg_cli.labels.layers import address
from rsseg_cli.outputs import MARK, mark_in_text
from rsseg_cli.raster.grid import Grid
from rsseg_cli.raster.ground import on_earth


def on_ground(shapes: np.ndarray, grid: Grid) -> tuple[np.ndarray, str | None]:
    """From columns and rows to map coordinates, and their CRS. A plain picture's shapes stay in pixels."""
    rough = None if grid.georeferenced else grid.approximated()
    if not rough:
        moved = shapely.transform(shapes, lambda x, y: grid.to_map(y, x), interleaved=False)
        return moved, grid.crs.to_wkt() if grid.crs and grid.georeferenced else None
    height = 0 if grid.gcps else grid.rpcs.height_off
    with GCPTransformer(grid.gcps[0]) if grid.gcps else RPCTransformer(grid.rpcs) as model:
        moved = shapely.transform(
            shapes, lambda x, y: model.xy(y, x, np.full(len(x), height), offset="ul"), interleaved=False
        )
    return moved, rough.crs.to_wkt() if rough.crs else None


def check_format(path: Path, grid: Grid) -> None:
    placed = grid if grid.georeferenced else grid.approximated()
    if path.suffix.lower() == ".geojson" and not (placed and on_earth(placed.crs)):
        raise RssegError(
            f"{path}: GeoJSON holds longitude and latitude, but the map has no CRS. Write a .gpkg instead."
        )


def read_mark(path: Path) -> str | None:
    if path.suffix.lower() != ".gpkg":
        return mark_in_text(Path(f"{path}.xml") if path.suffix.lower() == ".shp" else path)
    try:
        return (pyogrio.read_info(address(path), 0)["layer_metadata"] or {}).get(MARK)
    except (DataSourceError, DataLayerError, RssegError):
        return None


def write_layer(
    path: Path,
    shapes: np.ndarray,
    fields: Mapping[str, np.ndarray],
    crs: str | None,
    mark: str,
    tags: Mapping[str, str] | None = None,
    style: str | None = None,
) -> None:
    """Write a draft. Only a GeoPackage can hold the QGIS `style`. GDAL's failures come out as OSError."""
    driver = VECTORS[path.suffix.lower()]
    tags = {"RSSEG_VERSION": __version__, **(tags or {})}
    note = f"{MARK}={mark} {json.dumps(tags)}"
    options = {
        "GeoJSON": {"RFC7946": "YES", "COORDINATE_PRECISION": "10", "DESCRIPTION": note},
        "FlatGeobuf": {"DESCRIPTION": note},
        "ESRI Shapefile": {"2GB_LIMIT": "YES"},
    }
    name = path.stem if path.stem[:1].isalpha() and not path.stem.lower().startswith("gpkg") else f"layer_{path.stem}"
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "'crs' was not provided")
            pyogrio.raw.write(
                str(path.absolute()),
                shapely.to_wkb(shapes),
                list(fields.values()),
                list(fields),
                layer=name,
                driver=driver,
                geometry_type=shapes[0].geom_type if len(shapes) else "Polygon",
                crs=crs,
                promote_to_multi=False,
                encoding="UTF-8",
                layer_metadata=tags | {MARK: mark} if driver == "GPKG" else None,
                layer_options=options.get(driver),
                dataset_options={"VERSION": "1.3"} if driver == "GPKG" else None,  # Older QGIS warns of 1.4.
            )
        if driver == "GPKG" and style:
            _store_style(path, name, style)
        if driver != "GeoJSON" and pyogrio.read_info(path.absolute(), 0)["features"] not in (len(shapes), -1):
            raise OSError("the file came out incomplete; the disk may be full")
    except (DataSourceError, DataLayerError, FeatureError) as error:
        raise OSError(str(error)) from error
    if driver == "GeoJSON":
        with path.open("rb") as file:
            file.seek(-8, 2)
            if not file.read().split()[-2:] == [b"]", b"}"]:
                raise OSError("the file came out incomplete; the disk may be full")
    if driver == "ESRI Shapefile":
        root = ElementTree.Element("metadata")
        ElementTree.SubElement(ElementTree.SubElement(root, "dataIdInfo"), "idAbs").text = note
        ElementTree.ElementTree(root).write(f"{path}.xml", encoding="utf-8")


def _store_style(path: Path, layer: str, style: str) -> None:
    """The table in which QGIS looks for a layer's default style."""
    texts = {"f_table_catalog": "", "f_table_schema": "", "f_table_name": layer, "f_geometry_column": "geom"}
    texts |= {"styleName": "rsseg", "styleQML": style, "styleSLD": "", "description": "", "owner": "", "ui": ""}
    fields = {key: np.array([text], object) for key, text in texts.items()}
    fields |= {"useAsDefault": np.array([True]), "update_time": np.array(["NaT"], "datetime64[ms]")}
    pyogrio.raw.write(
        str(path.absolute()),
        None,
        list(fields.values()),
        list(fields),
        layer="layer_styles",
        driver="GPKG",
        layer_options={"FID": "id"},
    )
