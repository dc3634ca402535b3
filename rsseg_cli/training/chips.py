"""The labelled ground at the working resolution, packed into one scratch file so that any crop is a quick read."""

import math
import tempfile
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import IO, TYPE_CHECKING

import numpy as np

from rsseg_cli.console import progress
from rsseg_cli.errors import RssegError
from rsseg_cli.labels.coding import meaning
from rsseg_cli.labels.label import NONE, Label
from rsseg_cli.labels.rasters import RasterLabels
from rsseg_cli.labels.survey import Survey
from rsseg_cli.raster.align import cast
from rsseg_cli.raster.canvas import Canvas
from rsseg_cli.raster.grid import Box, Grid
from rsseg_cli.raster.resample import Zoom, read_zoomed, zoom_for
from rsseg_cli.spectral.prepare import for_model
from rsseg_cli.spectral.scaling import Scaling, Units
from rsseg_cli.spectral.table import needed
from rsseg_cli.training.examples import Example

if TYPE_CHECKING:
    from rsseg_cli.labels.vectors import Area

SIDE = 1024
CONTEXT = 128  # pixels kept round the labels
VOID, TRAINING, HELD_OUT = 0, 1, 2


@dataclass(eq=False)
class Chip:
    example: Example
    zoom: Zoom
    box: Box  # on the scene's working grid
    roles: tuple[str, ...]
    scaling: dict[str, Scaling]
    values: np.ndarray
    state: np.ndarray  # VOID, TRAINING or HELD_OUT
    target: np.ndarray  # 0 is unlabelled. At first n is labels[n − 1]; after `number`, the nth row of the sets.
    labels: dict[int, tuple[Label, int]]  # each label and its pixels

    @property
    def grid(self) -> Grid:
        return self.example.scene.grid.zoomed(self.zoom)


def pack(
    examples: Sequence[Example],
    channels: Sequence[str],
    units: Units,
    resolution: float | None,
    area: "Area | None",
    background: bool,
) -> list[Chip]:
    chips, offsets = [], []
    with tempfile.TemporaryFile() as file, progress("Reading", len(examples)) as advance:
        for example in examples:
            for chip in _cut(example, channels, units, resolution, area, background):
                offsets.append([_append(file, array) for array in (chip.values, chip.state, chip.target)])
                chip.values = chip.state = chip.target = np.empty(0)
                chips.append(chip)
            advance(1)
        if not chips:
            first = examples[0]
            raise RssegError(
                f"{first.labels.name} labels no valid pixel of {first.scene.name}. Check that they overlap."
            )
        file.flush()
        store = np.memmap(file, np.uint8, "r+")
    for chip, arrays in zip(chips, offsets, strict=True):
        chip.values, chip.state, chip.target = (np.ndarray(shape, dtype, store, at) for shape, dtype, at in arrays)
    return chips


def _append(file: IO[bytes], array: np.ndarray) -> tuple[tuple[int, ...], np.dtype, int]:
    offset = file.seek(-file.tell() % 64, 1)
    file.write(array.tobytes())
    return array.shape, array.dtype, offset


def _cut(
    example: Example,
    channels: Sequence[str],
    units: Units,
    resolution: float | None,
    area: "Area | None",
    background: bool,
) -> Iterator[Chip]:
    scene, labels = example.scene, example.labels
    canvas, zoom = Canvas([scene]), zoom_for(scene.pixel_size, resolution)
    grid = scene.grid.zoomed(zoom)
    roles = tuple(role for role in needed(channels, scene.roles) if role in scene.roles)
    extent = labels.extent(scene.grid)
    if not extent:
        return
    extent = Box(*(round(edge * z) for edge, z in zip(extent, zoom * 2, strict=True))).grown(CONTEXT)
    extent = grid.box if background else extent.overlap(grid.box) or grid.box
    for box in extent.split(*(math.ceil(size / math.ceil(size / SIDE)) for size in extent.shape)):
        raw = (
            _raster_labels(labels, scene.grid, box, zoom)
            if isinstance(labels, RasterLabels)
            else labels.read(grid, box)
        )
        if area:
            raw = np.where(area.mask(grid, box), raw, np.int32(NONE))
        found, local = np.unique_inverse(raw)
        meanings = [meaning(labels, int(value), background) for value in found]
        if not any(meanings):
            continue
        if len(found) > 254:
            raise RssegError(f"{labels.name} holds over 254 different values. Is it imagery, or saved as JPEG?")
        pixels = read_zoomed(canvas, box, zoom, roles)
        target = np.where(pixels.mask, local + 1, 0).astype(np.uint8)
        counts = np.bincount(target.ravel(), minlength=len(found) + 1)
        present = {n: (label, int(counts[n])) for n, label in enumerate(meanings, 1) if label and counts[n]}
        if present:
            values = cast(pixels.values, scene.dtype(roles)) if "dsm" not in roles else pixels.values
            state = pixels.mask * np.uint8(HELD_OUT if example.use == "val" else TRAINING)
            yield Chip(example, zoom, box, roles, for_model(example.scaling, units), values, state, target, present)


def _raster_labels(labels: RasterLabels, grid: Grid, box: Box, zoom: Zoom) -> np.ndarray:
    rows, columns = (
        np.minimum(((np.arange(start, stop) + 0.5) / z).astype(int), size - 1)
        for start, stop, z, size in zip(box[:2], box[2:], zoom, grid.box.shape, strict=True)
    )
    parts = []
    for some in np.array_split(rows, min(len(rows), math.ceil(1 / (zoom[0] * zoom[1] * 8)))):
        native = Box(int(some[0]), int(columns[0]), int(some[-1]) + 1, int(columns[-1]) + 1)
        parts.append(labels.read(grid, native)[some - native.top][:, columns - native.left])
    return np.concatenate(parts)


def census(chips: Sequence[Chip]) -> Counter[Label]:
    counts: Counter[Label] = Counter()
    for chip in chips:
        for label, pixels in chip.labels.values():
            counts[label] += pixels
    return counts


def number(chips: Sequence[Chip], surveys: dict[int, Survey]) -> np.ndarray:
    """Rewrite the targets as rows of one table of the classes that each allows. Rows 1 to K are the K classes."""
    size = len(next(iter(surveys.values())).legend)
    sets = {positions: row for row, positions in enumerate([(), *((k,) for k in range(size))])}
    for chip in chips:
        rows = np.zeros(256, np.uint8)
        for local, (label, _) in chip.labels.items():
            rows[local] = sets.setdefault(surveys[chip.example.source].classes[label], len(sets))
        chip.target[:] = rows[chip.target]
    return np.array([[k in positions for k in range(size)] for positions in sets])
