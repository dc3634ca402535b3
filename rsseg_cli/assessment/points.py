"""Scoring maps at points. Each point counts once, even where two share a pixel."""

from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import shapely

from rsseg_cli.assessment.estimates import estimate
from rsseg_cli.assessment.matching import Matching
from rsseg_cli.assessment.pairs import Pair, Tally
from rsseg_cli.console import log
from rsseg_cli.errors import RssegError
from rsseg_cli.labels.label import Label
from rsseg_cli.labels.pairing import some
from rsseg_cli.labels.vectors import VectorLabels
from rsseg_cli.raster.grid import Box

THIN = 20  # points; with fewer in a stratum, the normal approximation is poor


@dataclass(frozen=True)
class Visit:
    """A point, and what a map says there."""

    pair: Pair
    number: int
    pixel: tuple[int, int]
    truth: Label
    claimed: Label | None


def visit(pairs: Sequence[Pair]) -> list[Visit]:
    """Where maps overlap, the first with a class there counts."""
    found: dict[tuple[str, int, int], Visit] = {}
    for pair in pairs:
        labels, grid = pair.reference, pair.grid
        assert isinstance(labels, VectorLabels)
        numbers, shapes = labels.near(grid, grid.box)
        coordinates, owners = shapely.get_coordinates(shapes, return_index=True)
        parts = np.arange(len(owners)) - np.searchsorted(owners, owners)
        for n in np.lexsort((coordinates[:, 0], coordinates[:, 1] // 512)).tolist():  # kind to GDAL's cache
            column, row = np.floor(coordinates[n]).astype(int).tolist()
            box, number = Box(row, column, row + 1, column + 1), int(numbers[owners[n]])
            truth, key = labels.label(int(labels.values[number])), (labels.name, number, int(parts[n]))
            if truth and box.overlap(grid.box) and (not pair.area or pair.area.mask(grid, box).all()):
                earlier = found.get(key)
                if not (earlier and earlier.claimed and not earlier.claimed.void):
                    found[key] = Visit(
                        pair, number, (row, column), truth, pair.map.label(int(pair.map.read(grid, box)[0, 0]))
                    )
    return list(found.values())


def tallies(visits: Sequence[Visit]) -> dict[Pair, Tally]:
    found: dict[Pair, Tally] = defaultdict(Counter)
    for one in visits:
        found[one.pair][one.truth, one.claimed] += 1
    return found


def weighted(visits: Sequence[Visit], matching: Matching, excluded: Collection[int]) -> dict[str, Any] | None:
    """The estimates, if these are points from `rsseg sample` and they allow any."""
    layers = {one.pair.reference.name: one.pair.reference for one in visits}
    samples = [labels for labels in layers.values() if isinstance(labels, VectorLabels) and labels.sampled]
    if len(samples) < len(layers) or visits[0].pair.area:
        cause = "an area of interest cuts through their strata" if samples else "they do not come from `rsseg sample`"
        log.info("These points give no areas or intervals: %s.", cause)
        return None
    strata = {labels.name: _strata(labels) for labels in samples}
    keys = sorted({key for own in strata.values() for key in own if key})
    counts = np.zeros((len(keys), len(matching.legend), len(matching.legend) + 1))
    for one in visits:
        key, place = strata[one.pair.reference.name][one.number], matching.place(one.truth, one.claimed)
        if key and place:
            counts[keys.index(key), *place] += 1
    filled = sum(int((labels.values >= 0).sum()) for labels in samples)
    if len(visits) < filled:
        log.warning(
            "%d points lie outside the map, so it is not the ground that was sampled. No areas are given.",
            filled - len(visits),
        )
        return None
    if added := sum(not strata[one.pair.reference.name][one.number] for one in visits):
        log.warning("%d points have no stratum, so they were not drawn at random. They are left out.", added)
    sizes = counts.sum((1, 2))
    if empty := [key[1] for key, size in zip(keys, sizes, strict=True) if not size]:
        log.warning(
            "No point of stratum %s is filled in, so scores are unweighted and no areas are given.", some(empty, 9)
        )
    if empty or not keys:
        return None
    if thin := [f"code {key[1]} has {size:.0f}" for key, size in zip(keys, sizes, strict=True) if size < THIN]:
        log.warning(
            "These strata are thin, with fewer than %d points, so intervals are rough or missing: %s.",
            THIN,
            some(thin, 9),
        )
    return estimate(counts.astype(np.int64), np.array([key[2] for key in keys]), matching.legend, excluded)


def _strata(labels: VectorLabels) -> list[tuple[str, str, float] | None]:
    """Each point's stratum: its file, its class when it was drawn, and its hectares."""
    try:
        hectares = labels.layer.fields["stratum_ha"].astype(float)
    except (ValueError, TypeError) as error:
        raise RssegError(f"{labels.name}: stratum_ha must hold numbers.") from error
    names = [str(code).removesuffix(".0") for code in labels.layer.fields["class"]]
    found = [
        (labels.name, name, size) if 0 < size < np.inf else None
        for name, size in zip(names, hectares.tolist(), strict=True)
    ]
    if len({key for key in found if key}) > len({key[1] for key in found if key}):
        raise RssegError(f"{labels.name} gives one class several values of stratum_ha. Leave `class` as it was drawn.")
    return found
