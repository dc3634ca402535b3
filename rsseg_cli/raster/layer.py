"""The bands that one file gives to a scene: their roles, their scaling, and which of their pixels hold data."""

import json
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path
from typing import Any, TypedDict

import numpy as np

from rsseg_cli.errors import RssegError, UsageError
from rsseg_cli.raster import products, roles
from rsseg_cli.raster.align import Aligned, Pixels, both
from rsseg_cli.raster.file import RasterFile
from rsseg_cli.raster.grid import Box

FILL = -9999  # This and anything below it is no measurement, declared or not.
FEW_VALUES = 48  # A band with no more than these holds classes, whose 0 is no border.
_PATCH, _PATCHES = 128, 4  # A file is sampled by 4×4 patches of 128² pixels, corners included.


class ReadingOptions(TypedDict, total=False):
    """The keyword arguments of every function that reads imagery."""

    bands: str | None
    dsm: str | Path | None
    nodata: float | None
    scale: float | None
    offset: float | None
    pixel_size: float | None


@dataclass(frozen=True)
class Reading:
    """What the user says about the imagery. It overrides what the files say."""

    bands: str | None = None
    dsm: str | Path | Sequence[Path] | None = None
    nodata: float | None = None
    scale: float | None = None
    offset: float | None = None
    pixel_size: float | None = None

    def __post_init__(self) -> None:
        for option, value in (("--scale", self.scale), ("--pixel-size", self.pixel_size)):
            if value is not None and not 0 < value < math.inf:
                raise UsageError(f"{option} must be a positive number, not {value}.")
        if self.offset is not None and not math.isfinite(self.offset):
            raise UsageError(f"--offset must be a number, not {self.offset}.")

    def as_options(self) -> list[str]:
        return [f"--{name.replace('_', '-')}={value}" for name, value in vars(self).items() if value is not None]


@dataclass(frozen=True, eq=False)
class Layer:
    file: RasterFile
    roles: roles.Roles
    nodata: float | None
    calibration: tuple[tuple[float, float], ...] | None  # each band's scale and offset, where they are known
    notes: tuple[str, ...] = ()  # what was assumed
    doubt: str | None = None  # why the bands have no colour roles

    @property
    def bands(self) -> list[str]:
        return [role for role in self.roles if role and role != "alpha"]

    @property
    def guessed(self) -> bool:
        return any(note.startswith(roles.GUESS) for note in self.notes)

    def doubted(self, doubt: str) -> "Layer":
        unknown = tuple(
            own if own == "alpha" else number
            for own, number in zip(self.roles, roles.numbered(len(self.roles)), strict=True)
        )
        return replace(
            self, roles=unknown, notes=tuple(n for n in self.notes if not n.startswith(roles.GUESS)), doubt=doubt
        )

    def source(self, wanted: Sequence[str]) -> Aligned:
        file = self.file
        return Aligned(partial(self.read, wanted=wanted), file.grid, len(wanted), file.dtype, file.name, smooth=True)

    def read(self, box: Box, wanted: Sequence[str]) -> Pixels:
        alpha = ["alpha"] * ("alpha" in self.roles)
        values, valid = self.file.read(box, [self.roles.index(role) + 1 for role in (*wanted, *alpha)])
        if alpha:
            values, valid = values[:-1], both(valid, values[-1] > 0)
        measured = [position for position, role in enumerate(wanted) if role not in roles.INDICES]
        judged = values[measured] if 0 < len(measured) < len(wanted) else values  # An index may be undefined alone.
        valid = both(valid, _holds_data(judged, self.nodata))
        return Pixels(values, None if valid is None or valid.all() else valid)


def _holds_data(values: np.ndarray, nodata: float | None) -> np.ndarray | None:
    valid: Any = None
    if values.dtype.kind != "u":
        valid = ((values > FILL) & (values < 1e30)).all(0)
    if nodata is not None and not math.isnan(nodata):
        # Dark and bright ground reach 0 and 255 in single bands, so those values void a pixel only in all of them.
        differs: Any = values != nodata
        valid = both(valid, differs.any(0) if nodata in (0, 255) else differs.all(0))
    return valid


def patches(box: Box, count: int = _PATCHES) -> list[Box]:
    """A fixed sample of a grid: all of it where it is small."""

    def spans(size: int) -> list[tuple[int, int]]:
        starts = np.linspace(0, size - _PATCH, count).astype(int).tolist()
        return [(0, size)] if size <= _PATCH * count else [(start, start + _PATCH) for start in starts]

    return [Box(top, left, bottom, right) for top, bottom in spans(box.bottom) for left, right in spans(box.right)]


def imagery(file: RasterFile, reading: Reading, member: products.Member | None = None) -> Layer:
    """Interpret a file of imagery. `member` is its place in a product of one file per band."""
    if file.colour_tags[0] == "palette":
        raise RssegError(f"{file.name} has a palette, so it is a class map or a rendered picture, not imagery.")

    @cache
    def blocks(dense: bool) -> list[np.ndarray]:
        return [
            file.read(box, range(1, file.count + 1))[0]
            for box in patches(file.grid.box, _PATCHES * (3 if dense else 1))
        ]

    @cache
    def sample(dense: bool) -> np.ndarray:
        step = 1 + (file.grid.box.area > 128**2) + (file.grid.box.area > 256**2)
        values = np.concatenate([block[:, ::step, ::step].reshape(file.count, -1) for block in blocks(dense)], 1)
        valid = _holds_data(values, file.nodata)
        return values if valid is None else values[:, valid]

    notes, doubt = [], None
    if member:
        found: roles.Roles = (member.role,)
    elif reading.bands:
        found = roles.parse(reading.bands, file.count, file.name)
    else:
        found, assumed, doubt = roles.detect(file, sample)
        notes += [assumed] if assumed else []

    nodata = file.nodata if reading.nodata is None else reading.nodata
    if nodata is None and member and member.sensor:
        nodata = 0
    unmasked = nodata is None and not file.masked and "alpha" not in found and "RSSEG_KIND" not in file.tags
    if (
        unmasked
        and not member
        and _has_collar(file, blocks(False))
        and (file.count > 1 or len(np.unique(sample(False))) > FEW_VALUES)
    ):
        nodata = 0
        notes.append("the black border taken as nodata")

    calibration = tagged_calibration(file)
    if member and not calibration and reading.scale is None:
        if known := products.calibration(file.path, member):
            calibration = (known[:2],)
            notes.append(f"reflectance = value × {known[0]:g} + {known[1]:g}, from {known[2]}")
        elif member.sensor and file.dtype != "uint8":
            notes.append("no product metadata beside it, so no offset is removed (see --scale and --offset)")
    if reading.scale is not None or reading.offset is not None:
        if reading.scale is None and not calibration:
            raise UsageError("--offset needs --scale: reflectance = value × scale + offset.")
        calibration = tuple(
            (reading.scale or scale, offset if reading.offset is None else reading.offset)
            for scale, offset in (calibration if calibration and not reading.scale else [(1.0, 0.0)] * file.count)
        )
    return Layer(file, found, nodata, calibration, tuple(notes), doubt)


def heights(file: RasterFile) -> Layer:
    if file.count != 1:
        raise RssegError(f"{file.name} has {file.count} bands, but a DSM has one.")
    return Layer(file, ("dsm",), file.nodata, tagged_calibration(file) or ((1.0, 0.0),))


def tagged_calibration(file: RasterFile) -> tuple[tuple[float, float], ...] | None:
    pairs = tuple(zip(file.scales, file.offsets, strict=True))
    if not np.isfinite(pairs).all() or min(file.scales) <= 0:
        raise RssegError(f"{file.name} has unusable scale or offset tags: {json.dumps(pairs)}.")
    return pairs if set(pairs) != {(1, 0)} else None


def _has_collar(file: RasterFile, blocks: list[np.ndarray]) -> bool:
    """Whether a corner or much of the outline is solid black. Scattered black pixels are just deep shadow."""
    height, width = file.grid.box.shape
    if min(height, width) < 16:
        return False
    edges, corners = [], []
    for box, block in zip(patches(file.grid.box), blocks, strict=True):
        rows = [slice(0, 8)] * (box.top == 0) + [slice(-8, None)] * (box.bottom == height)
        columns = [slice(0, 8)] * (box.left == 0) + [slice(-8, None)] * (box.right == width)
        corners += [not block[:, row, column].any() for row in rows for column in columns]
        edges += [block[:, 0 if row.start == 0 else -1] for row in rows]
        edges += [block[:, :, 0 if column.start == 0 else -1] for column in columns]
    return any(corners) or bool((np.concatenate(edges, 1) == 0).all(0).mean() > 0.15)
