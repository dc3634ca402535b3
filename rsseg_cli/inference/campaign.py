"""Making many maps in one stream: which cells are needed, and where each goes when it is done."""

from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing
from typing import TYPE_CHECKING

from rsseg_cli.console import Advance, progress
from rsseg_cli.inference.engine import Block, Piece
from rsseg_cli.inference.job import Job
from rsseg_cli.inference.layers import masked
from rsseg_cli.inference.maps import Map
from rsseg_cli.pipeline import ahead
from rsseg_cli.raster.grid import Box

if TYPE_CHECKING:
    from rsseg_cli.labels.vectors import Area

Engine = Callable[[Sequence[Block], Advance], Iterable[Piece]]


def make(maps: Sequence[Map], engine: Engine, area: "Area | None", done: Callable[[Map], None]) -> None:
    takers: dict[Job, dict[Box, list[Map]]] = defaultdict(lambda: defaultdict(list))
    empty: dict[Map, set[Box]] = {}
    for one in maps:
        cells = set(one.cells())
        empty[one] = {cell for cell in cells if not _is_wanted(one.job, cell, area)}
        one.awaited = cells - empty[one] - one.kept()
        for cell in one.awaited:
            takers[one.job][cell].append(one)

    def complete(one: Map) -> None:
        one.write(empty[one])
        done(one)

    def deliver(piece: Piece) -> None:
        job, cell, layers = piece
        layers = masked(layers, area.mask(job.canvas.grid, cell)) if area else layers
        for one in takers[job].pop(cell):
            one.add(cell, layers)
            if not one.awaited:
                complete(one)

    blocks = [block for job, cells in takers.items() for block in _blocks(job, cells)]
    try:
        for one in [one for one in maps if not one.awaited]:
            complete(one)
        with (
            progress("Mapping", sum(cell.area for block in blocks for cell in block.cells)) as advance,
            closing(ahead(deliver, engine(blocks, advance), 1, spare=4)) as delivered,
        ):
            deque(delivered, maxlen=0)
    except BaseException as error:
        for one in maps:
            one.abandon(error)
        raise


def _is_wanted(job: Job, cell: Box, area: "Area | None") -> bool:
    return bool(job.canvas.places.touching(cell)) and (not area or area.touches(job.canvas.grid, cell))


def _blocks(job: Job, cells: Iterable[Box]) -> Iterator[Block]:
    width = next(job.strips()).shape[1]
    strips = defaultdict(list)
    for cell in sorted(cells):
        strips[cell.left // width].append(cell)
    return (Block(job, members) for _, members in sorted(strips.items()))
