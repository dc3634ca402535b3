"""The one window engine. Reading, the network and finishing overlap, and the arrays stay on the back end's device."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import partial
from itertools import groupby
from typing import NamedTuple

import numpy as np
from array_api_compat import array_namespace, device

from rsseg_cli.console import Advance
from rsseg_cli.inference.backend import Backend, Lane
from rsseg_cli.inference.job import Job
from rsseg_cli.inference.lattice import Index
from rsseg_cli.inference.layers import Layers, blank, finished
from rsseg_cli.inference.tta import averaged
from rsseg_cli.pipeline import ahead
from rsseg_cli.raster.align import Pixels
from rsseg_cli.raster.grid import Box
from rsseg_cli.raster.resample import read_zoomed
from rsseg_cli.spectral.prepare import network_input, physical
from rsseg_cli.spectral.table import Array

_RUN_BYTES = 2**25  # Neighbouring windows are read together, since a striped file is decoded across its whole width.


class Block(NamedTuple):
    """The unit of work: cells of one job's output."""

    job: Job
    cells: list[Box]


class Piece(NamedTuple):
    job: Job
    cell: Box
    layers: Layers


@dataclass(eq=False)
class _Window:
    job: Job
    index: Index
    pixels: Pixels | None = None
    clean: bool = False  # Every pixel under it is valid.
    logits: Array = None  # tapered; None where the window is empty
    share: float = 0  # of the output's pixels, for showing progress
    completes: list[tuple[Box, list["_Window"]]] = field(default_factory=list)  # the cells that it is the last of


def run(blocks: Iterable[Block], backend: Backend, advance: Advance = lambda pixels: None) -> Iterator[Piece]:
    """Each cell of each block. A window's logits are freed with the last cell that refers to them."""
    read = (window for windows in ahead(_read, _runs(blocks), backend.readers) for window in windows)
    inferred = ahead(partial(_infer, backend), _batches(read, backend), backend.workers, spare=backend.workers)
    yield from ahead(partial(_finish, backend), _ready(inferred, advance), backend.readers, spare=2)


def _runs(blocks: Iterable[Block]) -> Iterator[list[_Window]]:
    for job, cells in blocks:
        windows: dict[Index, _Window] = {}
        for cell in cells:
            under = [windows.setdefault(index, _Window(job, index)) for index in job.windows_under(cell)]
            under[-1].completes.append((cell, under))
            for window in under:
                window.share += cell.area / len(under)
        dtype = np.dtype(job.canvas.dtype(job.roles) if job.zoom == (1, 1) else "float32")
        size = job.lattice.box((0, 0)).area * len(job.roles) * dtype.itemsize
        group: list[_Window] = []
        for index in sorted(windows):
            if group and (group[-1].index != (index[0], index[1] - 1) or (len(group) + 1) * size > _RUN_BYTES):
                yield group
                group = []
            group.append(windows.pop(index))
        yield group


def _read(windows: list[_Window]) -> list[_Window]:
    job = windows[0].job
    boxes = [job.lattice.box(window.index) for window in windows]
    span = Box(*boxes[0][:2], *boxes[-1][2:]).overlap(job.working) or job.working
    values, valid = read_zoomed(job.canvas, span, job.zoom, job.roles)
    for window, box in zip(windows, boxes, strict=True):
        inside = (box.overlap(span) or span).within(span)
        pixels = Pixels(values[:, *inside], None if valid is None or valid[inside].all() else valid[inside])
        window.clean = valid is None or (pixels.valid is None and job.zoom == (1, 1))
        window.pixels = None if pixels.empty else pixels
    return windows


def _batches(windows: Iterable[_Window], backend: Backend) -> Iterator[list[_Window]]:
    """Windows of one shape, from however many files."""
    for shape, group in groupby(windows, lambda window: window.job.lattice.box((0, 0)).shape):
        batch: list[_Window] = []
        for window in group:
            batch.append(window)
            if len(batch) >= backend.batch_size(shape):
                yield batch
                batch = []
        if batch:
            yield batch


def _infer(backend: Backend, batch: list[_Window]) -> list[_Window]:
    if not (full := [window for window in batch if window.pixels]):
        return batch
    job = full[0].job
    with backend.lane() as lane:
        parts = [_inputs(lane, list(windows)) for _, windows in groupby(full, lambda window: window.job)]
        x = parts[0] if len(parts) == 1 else array_namespace(parts[0]).concat(parts)
        logits = averaged(lane.forward, x, job.settings.tta, job.card.multiple, job.card.stride)
        tapers = np.stack([window.job.lattice.taper(window.index) for window in full])[:, None]
        for window, own in zip(full, lane.keep(logits * lane.put(tapers)), strict=True):
            window.pixels, window.logits = None, own
    return batch


def _inputs(lane: Lane, windows: list[_Window]) -> Array:
    """Windows of one job travel and are scaled together, since a GPU pays for each call."""
    job, found = windows[0].job, [window.pixels for window in windows if window.pixels]
    shape = job.lattice.box((0, 0)).shape
    stored = lane.put(np.stack([_padded(pixels.values, *shape) for pixels in found]))
    clean = all(pixels.valid is None for pixels in found)
    valid = None if clean else lane.put(np.stack([_padded(pixels.mask, *shape) for pixels in found]))
    return network_input(physical(stored, job.roles, job.scaling), valid, job.scaling, job.card.channels)


def _padded(array: np.ndarray, height: int, width: int) -> np.ndarray:
    missing = [(0, 0)] * (array.ndim - 2) + [(0, height - array.shape[-2]), (0, width - array.shape[-1])]
    return np.pad(array, missing, mode="symmetric") if array.shape[-2:] != (height, width) else array


def _ready(batches: Iterable[list[_Window]], advance: Advance) -> Iterator[tuple[Box, list[_Window]]]:
    for batch in batches:
        for window in batch:
            advance(window.share)
            cells, window.completes = window.completes, []
            yield from cells


def _finish(backend: Backend, ready: tuple[Box, list[_Window]]) -> Piece:
    cell, windows = ready
    job = windows[0].job
    if not (full := [window for window in windows if window.logits is not None]):
        return Piece(job, cell, blank(job, cell))
    source, like = job.logits_under(cell), full[0].logits
    xp = array_namespace(like)
    total = xp.zeros((job.depth, *source.shape), dtype=xp.float32, device=device(like))
    for window in full:  # always in the lattice's order, so that the sums round alike
        box = Box(*(edge // job.card.stride for edge in job.lattice.box(window.index)))
        if shared := box.overlap(source):
            total[:, *shared.within(source)] += window.logits[:, *shared.within(box)]
    valid = None if all(window.clean for window in windows) else job.canvas.read(cell, job.masking).valid
    return Piece(job, cell, finished(job, total, source, cell, valid, backend.fetch))
