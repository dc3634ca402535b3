"""One raster file: what its header says, and its pixels by box."""

import atexit
import itertools
import os
import threading
import uuid
from collections import OrderedDict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from rasterio.enums import MaskFlags
from rasterio.errors import RasterioError
from rasterio.io import DatasetReader
from rasterio.windows import Window

from rsseg_cli.errors import DamagedFile, RssegError
from rsseg_cli.raster.grid import Box, Grid
from rsseg_cli.raster.opening import is_url, open_raster, public, reason, settings, vrt_sources

MAX_IDLE_HANDLES = 48

_idle: OrderedDict[tuple[str, int], DatasetReader] = OrderedDict()
_guard = threading.Lock()
_serial = itertools.count()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_idle.clear)  # A handle shared over a fork gives wrong data.


@atexit.register  # rasterio 1.5 prints an error for a handle that outlives the interpreter.
def close_idle() -> None:
    """Close the handles that nobody is using, and with them free their share of GDAL's cache."""
    with _guard:
        while _idle:
            _idle.popitem()[1].close()


def _rest(token: str, dataset: DatasetReader) -> None:
    with _guard:
        _idle[token, next(_serial)] = dataset
        if len(_idle) > MAX_IDLE_HANDLES:
            _idle.popitem(last=False)[1].close()


@dataclass(frozen=True, eq=False)
class RasterFile:
    """Holds no handle, so it can be pickled, and read from any thread."""

    path: str  # absolute, or a URL
    name: str  # as the user wrote it, for messages
    grid: Grid
    dtype: str
    nodata: float | None
    descriptions: tuple[str | None, ...]
    colour_tags: tuple[str, ...]
    scales: tuple[float, ...]
    offsets: tuple[float, ...]
    bits: int | None
    masked: bool  # It has an internal or a sidecar mask.
    block: tuple[int, int]
    tags: dict[str, str]
    stamp: str  # Changes when the file does.
    token: str = field(default_factory=lambda: uuid.uuid4().hex)

    @classmethod
    def open(cls, source: str | Path) -> "RasterFile":
        path = str(source)
        dataset = open_raster(path)
        with settings(path):
            gcps, rpcs = dataset.gcps if dataset.gcps[0] else None, dataset.rpcs
            grid = Grid(dataset.height, dataset.width, dataset.transform, dataset.crs, gcps, rpcs)
            if not np.isfinite(grid.transform[:6]).all() or grid.transform.is_degenerate:
                raise RssegError(f"{public(path)} has a geotransform that gives its pixels no size.")
            flags = dataset.mask_flag_enums[0]
            file = cls(
                path=path if is_url(path) else str(Path(path).absolute()),
                name=public(path),
                grid=grid,
                dtype=np.result_type(*dataset.dtypes).name,
                nodata=dataset.nodata,
                descriptions=dataset.descriptions,
                colour_tags=tuple(tag.name.lower() for tag in dataset.colorinterp),
                scales=dataset.scales,
                offsets=dataset.offsets,
                bits=int(dataset.tags(1, ns="IMAGE_STRUCTURE").get("NBITS", 0)) or None,
                masked=flags == [MaskFlags.per_dataset],
                block=dataset.block_shapes[0],
                tags=dataset.tags(),
                stamp=public(path) if is_url(path) else _stamp(Path(path), dataset.driver),
            )
        _rest(file.token, dataset)
        return file

    @property
    def stem(self) -> str:
        return Path(self.name).stem

    @property
    def count(self) -> int:
        return len(self.descriptions)

    @contextmanager
    def handle(self) -> Iterator[DatasetReader]:
        """Borrow an open dataset. GDAL's handles must not be used by two threads at once."""
        with _guard:
            key = next((key for key in reversed(_idle) if key[0] == self.token), None)
            dataset = _idle.pop(key) if key else None
        dataset = dataset or open_raster(self.path)
        try:
            with settings(self.path):
                yield dataset
        except RasterioError as error:
            dataset.close()
            cause = reason(error).replace(self.path, self.name)
            message = f"{self.name} is damaged or truncated: {cause}. Fetch or export it again."
            raise DamagedFile(message, self.path) from error
        _rest(self.token, dataset)

    def read(self, box: Box, indexes: Sequence[int]) -> tuple[np.ndarray, np.ndarray | None]:
        """The stored values of a box inside the grid, and the file's own mask if it has one."""
        window = Window(box.left, box.top, box.shape[1], box.shape[0])
        with self.handle() as dataset:
            values = dataset.read(list(indexes), window=window, out_dtype=self.dtype)
            return values, dataset.read_masks(1, window=window) > 0 if self.masked else None


def stamp_of(path: Path) -> str:
    status = path.stat()
    return f"{path.resolve()}:{status.st_size}:{status.st_mtime_ns}"


def _stamp(path: Path, driver: str) -> str:
    stamps = [stamp_of(file) for file in (path, Path(f"{path}.msk")) if file.exists()]
    if driver == "VRT":
        stamps += [RasterFile.open(source).stamp for source in vrt_sources(path)]
    return "\n".join(stamps)
