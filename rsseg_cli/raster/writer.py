"""The one writer of rasters: tiled, losslessly compressed GeoTIFFs with a fresh profile."""

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import astuple, dataclass, field
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np
import rasterio
import rasterio.shutil
from rasterio._err import CPLE_BaseError
from rasterio.enums import ColorInterp
from rasterio.errors import RasterioError
from rasterio.windows import Window

from rsseg_cli import __version__
from rsseg_cli.legend import Legend, map_type
from rsseg_cli.raster.align import Pixels
from rsseg_cli.raster.file import RasterFile, close_idle
from rsseg_cli.raster.grid import Box, Grid
from rsseg_cli.raster.opening import reason, settings

BLOCK = 512
_IN_MEMORY = 2**26  # bytes; a smaller COG needs no scratch file

Write = Callable[[Box, Pixels], None]


@dataclass(frozen=True)
class Layout:
    """What a raster holds. `kind` tells later commands whether it is theirs to read."""

    kind: str
    dtype: str
    names: Sequence[str | None]
    nodata: float | None = None
    masked: bool = False  # Validity goes into an internal mask.
    legend: Legend = ()
    calibration: Sequence[tuple[float, float]] | None = None
    tags: Mapping[str, str] = field(default_factory=dict)
    cog: bool = False

    @classmethod
    def classes(cls, legend: Legend, tags: Mapping[str, str], *, cog: bool = True) -> "Layout":
        dtype, nodata = map_type(category.code for category in legend)
        return cls("classes", dtype, ["class"], nodata, legend=legend, tags=tags, cog=cog)


def read_fingerprint(path: Path) -> str | None:
    try:
        return RasterFile.open(path).tags.get("RSSEG_FINGERPRINT")
    finally:
        close_idle()  # Windows cannot replace a file that is open.


@contextmanager
def raster_writer(
    path: Path, grid: Grid, layout: Layout, mark: str, options: Mapping[str, str] | None = None
) -> Iterator[Write]:
    """Write a draft, box by box in any order. GDAL's failures come out as OSError."""
    large = grid.box.area * len(layout.names) * np.dtype(layout.dtype).itemsize > _IN_MEMORY
    creation = _creation(grid, layout, {key.upper(): value for key, value in (options or {}).items()})
    scratch = path.with_name(f"{path.name}.scratch") if layout.cog and large else None
    profile = _tiled(BLOCK) | {"COMPRESS": "ZSTD", "ZSTD_LEVEL": 1, "BIGTIFF": "IF_SAFER"} if scratch else creation
    placed = {"transform": grid.transform, "crs": grid.crs} if grid.georeferenced else {}
    shape = {"height": grid.height, "width": grid.width, "count": len(layout.names)}
    try:
        with (
            settings(""),
            rasterio.open(
                scratch or path, "w", dtype=layout.dtype, nodata=layout.nodata, **shape, **placed, **profile
            ) as dataset,
        ):
            _describe(dataset, grid, layout, mark)

            def write(box: Box, pixels: Pixels) -> None:
                window = Window(box.left, box.top, box.shape[1], box.shape[0])
                values = pixels.values.astype(layout.dtype, copy=False)
                if pixels.valid is not None and layout.nodata is not None and not layout.masked:
                    values = np.where(pixels.valid, values, values.dtype.type(layout.nodata))
                dataset.write(values, window=window)
                if layout.masked:
                    dataset.write_mask(pixels.mask, window=window)

            yield write
        if scratch:
            _verify(scratch, mark)
            rasterio.shutil.copy(scratch, path, **creation)
            scratch.unlink()
        _verify(path, mark, sparse="SPARSE_OK" in creation)
    except (RasterioError, CPLE_BaseError) as error:
        raise OSError(reason(error)) from error
    if any(category.named for category in layout.legend):
        _write_names(path, layout.legend)


def _tiled(side: int) -> dict[str, Any]:
    # Without MINISBLACK, GDAL tags a fourth 8-bit band as alpha.
    return {"driver": "GTiff", "TILED": "YES", "BLOCKXSIZE": side, "BLOCKYSIZE": side, "PHOTOMETRIC": "MINISBLACK"}


def _creation(grid: Grid, layout: Layout, options: dict[str, str]) -> dict[str, Any]:
    """Deflate opens everywhere. Working copies of imagery take ZSTD, which is as small in a quarter of the time."""
    smooth = layout.kind == "imagery" and np.dtype(layout.dtype).kind != "f"
    codec = options.get("COMPRESS", "ZSTD" if smooth and not layout.cog else "DEFLATE").upper()
    creation: dict[str, Any] = {"COMPRESS": codec, "BIGTIFF": "IF_SAFER"}
    if grid.box.area > 4 * BLOCK**2:
        creation["NUM_THREADS"] = "ALL_CPUS"
    if smooth and codec in ("DEFLATE", "LZW", "ZSTD"):
        creation["PREDICTOR"] = 2
    if layout.cog:
        resampling = "NEAREST" if layout.kind == "classes" else "AVERAGE"
        creation |= {"driver": "COG", "BLOCKSIZE": BLOCK, "OVERVIEW_RESAMPLING": resampling}
        creation |= {} if "COMPRESS" in options else {"LEVEL": 4 if layout.kind == "classes" else 1}
    else:
        creation |= _tiled(BLOCK if grid.box.area >= BLOCK**2 else min(256, -(-max(grid.box.shape) // 16) * 16))
        creation |= {} if "COMPRESS" in options else {"ZSTD_LEVEL" if smooth else "ZLEVEL": 1, "INTERLEAVE": "BAND"}
    return creation | options


def _describe(dataset: Any, grid: Grid, layout: Layout, mark: str) -> None:
    ours = {"RSSEG_KIND": layout.kind, "RSSEG_VERSION": __version__, "RSSEG_FINGERPRINT": mark}
    dataset.update_tags(**{**layout.tags, **ours, "RSSEG_DTYPE": layout.dtype})
    dataset.descriptions = layout.names
    if grid.gcps:
        dataset.gcps = grid.gcps[0], grid.gcps[1] or rasterio.CRS()
    if grid.rpcs:
        dataset.rpcs = grid.rpcs
    if layout.calibration:
        dataset.scales, dataset.offsets = zip(*layout.calibration, strict=True)
    if layout.legend:
        dataset.update_tags(RSSEG_CLASSES=json.dumps([astuple(category) for category in layout.legend]))
        dataset.write_colormap(1, {category.code: (*category.rgb, 255) for category in layout.legend})
    elif layout.kind == "imagery" and {"red", "alpha"} & set(layout.names):
        shown = ("red", "green", "blue", "alpha")
        dataset.colorinterp = [ColorInterp[name if name in shown else "undefined"] for name in layout.names]


def _verify(path: Path, mark: str, *, sparse: bool = False) -> None:
    """GDAL does not report what fails while a file closes, so see that every block reached the disk."""
    size = path.stat().st_size
    with settings(""), rasterio.open(path, driver="GTiff") as dataset:
        rows, columns = (-(-n // side) for n, side in zip(dataset.shape, dataset.block_shapes[0], strict=True))
        whole = dataset.tags().get("RSSEG_FINGERPRINT", "") == mark
        for row, column in np.ndindex(rows, columns):
            offset, length = (
                int(dataset.get_tag_item(f"BLOCK_{item}_{column}_{row}", "TIFF", dataset.count) or 0)
                for item in ("OFFSET", "SIZE")
            )
            whole = whole and (sparse or length > 0) and offset + length <= size
    if not whole:
        raise OSError("the file came out incomplete; the disk may be full")


def _write_names(path: Path, legend: Legend) -> None:
    """GDAL, and so QGIS, takes a GeoTIFF's class names only from a sidecar."""
    names = {category.code: category.name for category in legend}
    root = ElementTree.Element("PAMDataset")
    categories = ElementTree.SubElement(ElementTree.SubElement(root, "PAMRasterBand", band="1"), "CategoryNames")
    for code in range(max(names) + 1):
        ElementTree.SubElement(categories, "Category").text = names.get(code, "")
    ElementTree.ElementTree(root).write(f"{path}.aux.xml", encoding="utf-8", xml_declaration=False)
