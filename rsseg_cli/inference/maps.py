"""A map in the making. The pieces of a large one are kept on disk as they come, so that a run can be resumed."""

import zipfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from rsseg_cli.errors import RssegError
from rsseg_cli.inference.job import Job
from rsseg_cli.inference.layers import Layers, blank, decode, encode, layout, masked
from rsseg_cli.outputs import Workshop, companion, finished, kept_folder, workshop
from rsseg_cli.raster.align import Pixels
from rsseg_cli.raster.grid import Box
from rsseg_cli.raster.scene import Scene
from rsseg_cli.raster.writer import raster_writer, read_fingerprint

_IN_MEMORY = 2**22  # values; a smaller map is quicker to redo than to keep


def companions(path: Path, layers: tuple[str, ...]) -> dict[str, Path]:
    """The files of one map, by kind."""
    return {"classes": path} | {kind: companion(path, kind) for kind in layers}


def is_done(files: Mapping[str, Path], mark: str, overwrite: bool) -> bool:
    states = [finished(path, mark, read_fingerprint, overwrite) for path in files.values()]  # Each may refuse.
    return all(states)


@dataclass(eq=False)
class Map:
    job: Job
    scene: Scene | None  # None for the whole canvas
    box: Box  # on the job's canvas
    files: dict[str, Path]
    mark: str  # the fingerprint in the files
    context: str  # also covers the neighbours, the device and the precision, which pieces must share
    tags: Mapping[str, str]
    options: Mapping[str, str]
    overwrite: bool
    awaited: set[Box] = field(default_factory=set)  # the cells still to come
    _pieces: dict[Box, Layers] = field(default_factory=dict)
    _stack: ExitStack = field(default_factory=ExitStack)
    _needless: bool = False

    def cells(self) -> Iterator[Box]:
        side = self.job.cell
        corner = Box(self.box.top // side * side, self.box.left // side * side, *self.box[2:])
        for box in corner.split(side, side):
            yield Box(box.top, box.left, box.top + side, box.left + side).overlap(self.job.canvas.grid.box) or box

    def kept(self) -> set[Box]:
        """The cells that an earlier run finished."""
        folder = kept_folder(self.files["classes"], self.context)
        if self.overwrite or not folder.is_dir():
            return set()
        return {cell for cell in self.cells() if _is_whole(folder / _name(cell))}

    @cached_property
    def _shop(self) -> Workshop:
        shop = self._stack.enter_context(workshop(self.files["classes"], self.context, afresh=self.overwrite))
        self._needless = is_done(self.files, self.mark, self.overwrite)  # Another run may have just made it.
        return shop

    def add(self, cell: Box, layers: Layers) -> None:
        box = cell.overlap(self.box) or cell
        layers = {kind: values[:, *box.within(cell)] for kind, values in layers.items()}
        if self.scene and len(self.job.canvas.places.touching(box)) > 1:  # A neighbour may have filled its nodata.
            own = self.scene.read(box.shifted(-self.box.top, -self.box.left), self.job.masking)
            layers = layers if own.valid is None else masked(layers, own.valid)
        if self.box.area * sum(map(len, layers.values())) <= _IN_MEMORY:
            self._pieces[cell] = {kind: values.copy() for kind, values in layers.items()}
        else:
            try:
                self._shop.kept.mkdir(exist_ok=True)
                (self._shop.kept / _name(cell)).write_bytes(encode(layers))
            except OSError as error:
                raise RssegError(f"{self.files['classes']} could not be written: {error.strerror}.") from error
        self.awaited.discard(cell)

    def write(self, empty: set[Box]) -> None:
        """Join the pieces. Cells in `empty` were never computed, and hold nodata."""
        with self._stack, ExitStack() as writers:
            shop = self._shop
            if self._needless:
                return
            grid = (self.scene or self.job.canvas).grid
            write = {
                kind: writers.enter_context(
                    raster_writer(
                        shop.drafts / path.name, grid, layout(self.job.card, kind, self.tags), self.mark, self.options
                    )
                )
                for kind, path in self.files.items()
            }
            for cell in self.cells():
                box = cell.overlap(self.box) or cell
                layers = blank(self.job, box) if cell in empty else self._pieces.pop(cell, None)
                for kind, values in (layers or decode((shop.kept / _name(cell)).read_bytes())).items():
                    stored = values if kind == "classes" else values.astype("float32")
                    write[kind](box.shifted(-self.box.top, -self.box.left), Pixels(stored, None))

    def abandon(self, error: BaseException) -> None:
        """Let go of the lock, and leave the pieces for the next run."""
        self._stack.__exit__(type(error), error, None)


def _name(cell: Box) -> str:
    return f"{cell.top}_{cell.left}.npz"


def _is_whole(path: Path) -> bool:
    """A run may have been killed, or the power lost, in the middle of a piece."""
    try:
        with zipfile.ZipFile(path) as archive:
            return archive.testzip() is None
    except (OSError, EOFError, zipfile.BadZipFile, zlib.error):
        return False
