"""A raster of classes: codes, with or without a palette and names, or plain colours."""

import json
import re
from dataclasses import dataclass
from pathlib import Path
from xml.etree import ElementTree

import numpy as np

from rsseg_cli.errors import RssegError
from rsseg_cli.legend import MAX_CLASSES, MAX_CODE, Category, Legend, default_colour, hex_colour
from rsseg_cli.raster.align import Aligned, Pixels, both
from rsseg_cli.raster.file import RasterFile
from rsseg_cli.raster.grid import Box, Grid
from rsseg_cli.raster.layer import FEW_VALUES, patches
from rsseg_cli.raster.opening import is_url


@dataclass(frozen=True, eq=False)
class ClassMap:
    file: RasterFile
    names: dict[int, str]
    palette: dict[int, str]
    recorded: Legend  # the classes that rsseg wrote into it

    @classmethod
    def of(cls, file: RasterFile) -> "ClassMap":
        if file.count > 4 or (file.count > 1 and file.dtype != "uint8"):
            raise RssegError(f"{file.name} has {file.count} {file.dtype} bands, so it holds neither codes nor colours.")
        palette = {}
        if file.colour_tags[0] == "palette":
            with file.handle() as dataset:
                palette = {code: hex_colour(*rgba[:3]) for code, rgba in dataset.colormap(1).items()}
        try:
            recorded = [
                Category(int(c), str(n), str(rgb)) for c, n, rgb in json.loads(file.tags.get("RSSEG_CLASSES", "[]"))
            ]
        except (ValueError, TypeError) as error:
            raise RssegError(f"{file.name} has a damaged RSSEG_CLASSES tag.") from error
        if not all(0 <= c.code < MAX_CODE and re.fullmatch("#[0-9a-f]{6}", c.colour) for c in recorded):
            raise RssegError(f"{file.name} has a damaged RSSEG_CLASSES tag.")
        names = {c.code: c.name for c in recorded if c.named} if recorded else _sidecar_names(file)
        return cls(file, names, palette, tuple(recorded))

    @property
    def grid(self) -> Grid:
        return self.file.grid

    @property
    def coloured(self) -> bool:
        """Whether its values are colours, packed as 0xRRGGBB."""
        return self.file.count >= 3

    @property
    def nodata(self) -> int | None:
        nodata = self.file.nodata
        if nodata is None or not 0 <= nodata <= MAX_CODE or nodata % 1:
            return None
        return int(nodata) * (0x010101 if self.coloured else 1)

    @property
    def source(self) -> Aligned:
        dtype = "uint8" if self.file.dtype == "uint8" and not self.coloured else "int32"
        return Aligned(self.read, self.grid, 1, dtype, self.file.name)

    def read(self, box: Box) -> Pixels:
        """Values as stored, `nodata` among them, since 0 is often declared nodata and still meant as a class."""
        values, valid = self.file.read(box, range(1, self.file.count + 1))
        if self.file.count in (2, 4):
            valid = both(valid, values[-1] > 0)
        if self.coloured:
            return Pixels((values[0].astype(np.int32) << 16 | values[1].astype(np.int32) << 8 | values[2])[None], valid)
        values = values[:1]
        if values.dtype != np.uint8:
            coded = (values >= 0) & (values <= MAX_CODE)
            if self.nodata is None and self.file.nodata is not None:
                valid = both(valid, values[0] != self.file.nodata)
            whole = np.where(coded, values, 0).astype(np.int32)
            if (wrong := both(valid, ((whole != values) & (values >= 0))[0])) is not None and wrong.any():
                raise RssegError(
                    f"{self.file.name} holds the value {values[0][wrong][0]}, so it is no class map: "
                    f"codes are whole numbers up to {MAX_CODE}."
                )
            values, valid = whole, both(valid, coded[0])
        return Pixels(values, None if valid is None or valid.all() else valid)

    def classes(self, box: Box) -> Pixels:
        """Codes, with `nodata` marked invalid."""
        values, valid = self.read(box)
        return Pixels(values, valid if self.nodata is None else both(valid, values[0] != self.nodata))

    def legend(self) -> Legend:
        """Its named classes or, if it names none, the codes that it holds."""
        if self.coloured:
            raise RssegError(f"{self.file.name} holds colours or imagery, but a map of class codes is needed.")
        if self.recorded:
            return self.recorded
        codes: set[int] = set()
        for box in self.grid.box.split(1024, 4096):
            values, valid = self.classes(box)
            codes.update(np.flatnonzero(np.bincount(values.ravel() if valid is None else values[0][valid])).tolist())
            if len(codes) > MAX_CLASSES:
                raise RssegError(f"{self.file.name} holds over {MAX_CLASSES} values, so it is no class map.")
        return tuple(
            Category(code, self.names.get(code, str(code)), self.palette.get(code) or default_colour(code))
            for code in sorted(codes)
        )


def holds_classes(file: RasterFile) -> bool:
    """Whether it says so or, failing that, a sample of it has only a few whole values."""
    if ("RSSEG_KIND" in file.tags and file.count > 1) or file.colour_tags[0] == "palette":
        return file.colour_tags[0] == "palette"
    if file.count > 4 or (file.count > 1 and file.dtype != "uint8"):
        return False
    blocks = [file.read(box, range(1, file.count + 1))[0] for box in patches(file.grid.box)]
    sample = np.concatenate([block.reshape(file.count, -1)[:, ::7] for block in blocks], 1)
    sample = sample[:, np.isfinite(sample[0]) & (sample[0] != file.nodata)]
    return bool((sample % 1 == 0).all()) and np.unique(sample, axis=1).shape[1] <= FEW_VALUES


def _sidecar_names(file: RasterFile) -> dict[int, str]:
    sidecar = Path(f"{file.path}.aux.xml")
    if is_url(file.path) or not sidecar.is_file():
        return {}
    try:
        categories = ElementTree.parse(sidecar).findall("PAMRasterBand/CategoryNames/Category")
    except ElementTree.ParseError as error:
        raise RssegError(f"{sidecar} is damaged: {error}. Repair or remove it.") from error
    return {code: name for code, category in enumerate(categories) if (name := (category.text or "").strip())}
