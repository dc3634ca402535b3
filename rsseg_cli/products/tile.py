"""`tile`: cutting scenes, and their labels with them, into tiles."""

import json
import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Unpack

from rsseg_cli.console import progress
from rsseg_cli.devices import cores
from rsseg_cli.errors import RssegError, UsageError
from rsseg_cli.labels.coding import as_codes, labels_on
from rsseg_cli.labels.label import Labels
from rsseg_cli.labels.pairing import open_labels, pair
from rsseg_cli.labels.survey import means_background, survey
from rsseg_cli.labels.table import load_table
from rsseg_cli.outputs import fingerprint, finished, protect, publish, refuse_collisions, workshop
from rsseg_cli.pipeline import ahead
from rsseg_cli.raster import stretch
from rsseg_cli.raster.align import Pixels
from rsseg_cli.raster.canvas import Places, adjoining
from rsseg_cli.raster.content import KINDS, PLACE, Content, contents
from rsseg_cli.raster.grid import Box
from rsseg_cli.raster.layer import Reading, ReadingOptions
from rsseg_cli.raster.sources import Failures, Inputs, find_files, tell_assumptions
from rsseg_cli.raster.writer import Layout, raster_writer, read_fingerprint

MAX_SIZE = 16384
MAX_TILES = 5_000_000
_RUN_VALUES = 2**25  # Neighbouring tiles are read together.


@dataclass(frozen=True)
class _Series:
    """One folder's tiles of one scene."""

    folder: Path
    layout: Layout
    read: Callable[[Box], Pixels]
    mark: str


def tile(
    scenes: Inputs,
    output: str | Path,
    *,
    size: int = 512,
    overlap: int = 0,
    labels: Inputs | None = None,
    field: str | None = None,
    classes: str | Path | None = None,
    unlabelled: str | None = None,
    skip_empty: bool = False,
    overwrite: bool = False,
    co: Mapping[str, str] | None = None,
    written: Callable[[Path], None] = lambda path: None,
    **imagery: Unpack[ReadingOptions],
) -> list[Path]:
    """Write tiles into `output`, or with labels into its images/ and labels/. Returns them, and last their index."""
    if not 0 <= overlap < size <= MAX_SIZE:
        raise UsageError(f"--size must be from 1 to {MAX_SIZE}, and --overlap from 0 to less than that.")
    folder, failures = Path(output), Failures()
    found = contents(find_files(scenes, KINDS, failures), Reading(**imagery), failures)
    tell_assumptions([one.scene for one in found if one.scene])
    refuse_collisions(folder / f"{one.stem}_0_0.tif" for one in found)
    count = sum(math.prod(len(_origins(side, size, overlap)) for side in one.grid.box.shape) for one in found)
    if count > MAX_TILES:
        raise UsageError(f"That would be {count:,} tiles; the limit is {MAX_TILES:,}. Raise --size or lower --overlap.")
    scaling: dict[object, dict[str, str]] = {}
    for canvas in adjoining([one.scene for one in found if one.scene]):
        with failures:
            scaling |= dict.fromkeys(canvas.scenes, stretch.record(*canvas.scaling))
    found = [one for one in found if not one.scene or one.scene in scaling]
    series = {}
    for one in found:
        layout = replace(one.layout, tags={**one.layout.tags, **(scaling[one.scene] if one.scene else {})})
        mark = fingerprint(one.identity, layout.tags, size, overlap, co or {})
        series[one] = [_Series(folder / "images" if labels else folder, layout, one.source.read, mark)]
    inputs = [path for one in found for path in one.paths]
    if labels and found:
        paired = pair([one.name for one in found], [one.stem for one in found], open_labels(labels, field), labels)
        _add_labels(series, paired, folder / "labels", field, classes, means_background(unlabelled, None))
        inputs += [own.path for own in paired]

    done: list[Path] = []
    entries = []
    with progress("Tiling", count) as advance:
        for one in found:
            with failures, ExitStack() as stack:
                runs = list(_runs(one, size, overlap))
                protect(inputs, (part.folder / name for part in series[one] for run in runs for name in run))
                drafts = [stack.enter_context(workshop(part.folder / one.stem)).drafts for part in series[one]]
                cut = partial(_cut, one, list(zip(series[one], drafts, strict=True)), skip_empty, overwrite, co)
                for run, made in zip(runs, ahead(cut, runs, cores()), strict=True):
                    advance(len(run))
                    for name in made:
                        entries.append((str((series[one][0].folder / name).relative_to(folder)), one, run[name]))
                        for part in series[one]:
                            done.append(part.folder / name)
                            written(done[-1])
    if entries:
        from rsseg_cli.products.index import update_index  # Its libraries take long to import.

        done.append(update_index(folder / "index.gpkg", entries, overwrite))
        written(done[-1])
    failures.check(done)
    return done


def _add_labels(
    series: dict[Content, list[_Series]],
    paired: list[Labels],
    folder: Path,
    field: str | None,
    classes: str | Path | None,
    background: bool,
) -> None:
    """All scenes share one legend."""
    present = labels_on(zip(paired, (one.grid for one in series), strict=True))
    if not present:
        raise RssegError(f"{paired[0].name} labels no pixel of {next(iter(series)).name}. Check that they overlap.")
    coding = survey(present, load_table(classes) if classes else None, background=background)
    layout = Layout.classes(coding.legend, {}, cog=False)
    for (one, parts), own in zip(series.items(), paired, strict=True):
        mark = fingerprint(parts[0].mark, own.stamp, field, sorted(map(str, coding.classes.items())), coding.legend)
        parts.append(_Series(folder, layout, as_codes(own, one.grid, coding, background), mark))


def _origins(side: int, size: int, overlap: int) -> range:
    return range(0, max(1, side - overlap), size - overlap)


def _runs(content: Content, size: int, overlap: int) -> Iterator[dict[str, Box]]:
    """Tiles by name, a few of one row at a time. Those at the edge are smaller: padding would not mosaic back."""
    whole = content.grid.box
    tops, lefts = (_origins(side, size, overlap) for side in whole.shape)
    digits, together = len(str(max(whole.shape))), max(1, _RUN_VALUES // (size * size * content.source.bands))
    for top in tops:
        for first in range(0, len(lefts), together):
            yield {
                f"{content.stem}_{top:0{digits}}_{left:0{digits}}.tif": Box(top, left, top + size, left + size).overlap(
                    whole
                )
                or whole
                for left in lefts[first : first + together]
            }


def _cut(
    content: Content,
    series: list[tuple[_Series, Path]],
    skip_empty: bool,
    overwrite: bool,
    options: Mapping[str, str] | None,
    run: dict[str, Box],
) -> list[str]:
    """Write a run's missing tiles. Returns the names of all that now exist."""
    missing = {
        name: [not finished(part.folder / name, part.mark, read_fingerprint, overwrite) for part, _ in series]
        for name in run
    }
    if not any(map(any, missing.values())):
        return list(run)
    span = Places(list(run.values())).union
    pixels = [part.read(span) for part, _ in series]
    kept = [
        name for name, box in run.items() if not (skip_empty and any(p.part(box.within(span)).empty for p in pixels))
    ]
    for number, ((part, drafts), held) in enumerate(zip(series, pixels, strict=True)):
        (own := drafts / f"{span.top}_{span.left}").mkdir()
        for name in (name for name in kept if missing[name][number]):
            box, layout, piece = run[name], part.layout, held.part(run[name].within(span))
            if not content.grid.georeferenced:
                layout = replace(layout, tags={**layout.tags, PLACE: json.dumps([content.stem, box.top, box.left])})
            with raster_writer(own / name, content.grid.crop(box), layout, part.mark, options) as write:
                write(Box(0, 0, *box.shape), piece if layout.masked else Pixels(piece.values, None))
        publish(own, part.folder)
        own.rmdir()
    return kept
