"""Running blocks on a Dask cluster. Workers read the imagery themselves, and send back compressed pieces of map."""

import math
import threading
import uuid
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import lru_cache
from itertools import islice
from pathlib import Path
from typing import Any

from threadpoolctl import threadpool_limits

import rsseg_cli
from rsseg_cli.console import Advance
from rsseg_cli.devices import keep_freed_memory
from rsseg_cli.errors import RssegError
from rsseg_cli.inference import engine
from rsseg_cli.inference.backend import Backend, open_backend
from rsseg_cli.inference.engine import Block, Piece
from rsseg_cli.inference.job import Settings
from rsseg_cli.inference.layers import decode, encode
from rsseg_cli.modelfile import catalogue
from rsseg_cli.modelfile.store import Model
from rsseg_cli.raster.grid import Box
from rsseg_cli.raster.opening import is_url
from rsseg_cli.raster.resample import GROUND_RADIUS

CONNECT_SECONDS = 5
WORKER_SECONDS = 60  # how long a run waits without any worker
_TASK_VALUES = 2**28  # The pieces of one task, and so what a lost worker costs, stay below this.

_loading = threading.Lock()
Order = tuple[str, str, Settings, str, str]  # the model, its digest, the settings, the device and the precision


class Cluster:
    def __init__(self, address: str, model: Model, settings: Settings, device: str, precision: str) -> None:
        try:
            from distributed import Client
        except ImportError as error:
            raise RssegError("--scheduler needs Dask. In a clone of rsseg, run: pip install '.[cluster]'") from error
        self.address = address
        try:
            self.client = Client(address, timeout=CONNECT_SECONDS, set_as_default=False)
        except (OSError, ValueError) as error:
            raise RssegError(f"No Dask scheduler answers at {address}. Start one with `dask scheduler`.") from error
        name = model.path.stem if model.path in catalogue.shipped().values() else str(model.path.resolve())
        try:
            self._await_workers(2 * CONNECT_SECONDS)
            self._check_versions()
            found = set(self.client.run(_precision, (name, model.digest, settings, device, precision)).values())
        except BaseException:
            self.client.close()
            raise
        self.precision = found.pop() if len(found) == 1 else "fp32"  # One map is made in one precision.
        self.order: Order = (name, model.digest, settings, device, self.precision)

    def __enter__(self) -> "Cluster":
        return self

    def __exit__(self, *_: object) -> None:
        self.client.close()

    def _await_workers(self, seconds: int) -> None:
        try:
            self.client.wait_for_workers(1, timeout=seconds)
        except TimeoutError as error:
            raise RssegError(
                f"The scheduler at {self.address} has no workers. Start them with `dask worker`."
            ) from error

    def _check_versions(self) -> None:
        def version() -> str:  # Sent by value, so that it runs on a worker without rsseg too.
            try:
                return f"rsseg {__import__('rsseg_cli').__version__}"
            except ImportError:
                return "no rsseg"

        for worker, theirs in self.client.run(version).items():
            if theirs != f"rsseg {rsseg_cli.__version__}":
                raise RssegError(
                    f"The worker {worker} has {theirs}, but this is rsseg {rsseg_cli.__version__}. Install the same."
                )

    def run(self, blocks: Sequence[Block], advance: Advance) -> Iterator[Piece]:
        from distributed import KilledWorker, wait

        slots = sum(self.client.nthreads().values())
        tasks = _tasks(blocks, slots)
        flying: dict[Any, list[Block]] = {}
        while True:
            for task in islice(tasks, 2 * slots - len(flying)):
                sent = [_portable(block) for block in task]
                flying[self.client.submit(_compute, self.order, sent, key=f"rsseg-{uuid.uuid4().hex}", retries=1)] = (
                    task
                )
            if not flying:
                return
            try:
                with self.client.as_current():
                    done = wait(list(flying), timeout=WORKER_SECONDS, return_when="FIRST_COMPLETED").done
            except TimeoutError:
                self._await_workers(1)
                continue
            for future in done:
                task = flying.pop(future)
                try:
                    pieces = future.result()
                except KilledWorker as error:
                    raise RssegError(
                        "Workers keep dying on one block. Give them more memory, then run again."
                    ) from error
                advance(sum(cell.area for _, cell, _ in pieces))
                yield from (Piece(task[number].job, cell, decode(data)) for number, cell, data in pieces)


def _tasks(blocks: Sequence[Block], slots: int) -> Iterator[list[Block]]:
    """Cut large blocks, and bundle small ones. Windows on a cut are computed twice, so cuts are as few as may be."""
    total = sum(cell.area for block in blocks for cell in block.cells)
    planes = 1 + 2 * blocks[0].job.depth * bool(blocks[0].job.settings.layers) if blocks else 1
    share = total / (slots * math.ceil(total * planes / slots / _TASK_VALUES)) if total else 1
    task: dict[int, list[Box]] = defaultdict(list)
    filled = 0.0
    for number, block in enumerate(blocks):
        for cell in block.cells:
            task[number].append(cell)
            filled += cell.area
            if filled >= share:
                yield [Block(blocks[n].job, cells) for n, cells in task.items()]
                task.clear()
                filled -= share
    if task:
        yield [Block(blocks[n].job, cells) for n, cells in task.items()]


def _portable(block: Block) -> Block:
    """The block with only the scenes that it can reach."""
    job = block.job
    reach = max(job.lattice.box((0, 0)).shape) + 2 * job.card.stride
    heights = 2 * GROUND_RADIUS / min(job.canvas.pixel_size or (1,))
    first, last = block.cells[0], block.cells[-1]
    box = Box(first.top, min(cell.left for cell in block.cells), last.bottom, max(cell.right for cell in block.cells))
    return Block(
        replace(job, canvas=job.canvas.around(box.grown(math.ceil(reach / min(job.zoom) + heights)))), block.cells
    )


@lru_cache(maxsize=1)
def _backend(name: str, digest: str, settings: Settings, device: str, precision: str) -> Backend:
    if not (name in catalogue.shipped() or Path(name).is_file()) or (model := catalogue.load(name)).digest != digest:
        raise RssegError(f"A worker does not see the model {name}, or sees another. Put it on shared storage.")
    keep_freed_memory(64)
    threadpool_limits(1, "blas")
    return open_backend(model, settings, device, precision)


def _precision(order: Order) -> str:
    with _loading:
        return _backend(*order).precision


def _compute(order: Order, blocks: list[Block]) -> list[tuple[int, Box, bytes]]:
    for path in (path for block in blocks for scene in block.job.canvas.scenes for path in scene.paths):
        if not (is_url(path) or Path(path).is_file()):
            raise RssegError(f"A worker cannot see {path}. Inputs must have the same path on every machine.")
    with _loading:
        backend = _backend(*order)
    numbers = {block.job: number for number, block in enumerate(blocks)}
    return [(numbers[job], cell, encode(layers)) for job, cell, layers in engine.run(blocks, backend)]
