"""The second look at a pair, once its classes are matched: erosion, boundaries, and where the errors lie."""

import heapq
from dataclasses import dataclass
from functools import partial

import numpy as np

from rsseg_cli.assessment.edges import BOUNDARY, NOTHING, borsotti, near_another
from rsseg_cli.assessment.matching import Matching
from rsseg_cli.assessment.pairs import Pair
from rsseg_cli.labels.coding import meaning, recoded, run_starts
from rsseg_cli.pipeline import ahead
from rsseg_cli.raster.align import Pixels
from rsseg_cli.raster.canvas import Canvas
from rsseg_cli.raster.grid import Box
from rsseg_cli.raster.scene import Scene
from rsseg_cli.spectral.prepare import physical
from rsseg_cli.spectral.table import INDICES

PLACES = 4
_SIDE = 256  # of a place


@dataclass
class Detail:
    counts: np.ndarray
    boundaries: np.ndarray  # for each class, the pixels in both sides' bands, and in either
    places: list[tuple[int, int, Box]]  # the worst squares: wrong pixels, scored pixels, and where


def positions(pair: Pair, matching: Matching, box: Box) -> tuple[np.ndarray, np.ndarray]:
    """The reference and the map as positions in the legend, or NOTHING."""
    values, claims = pair.read(box)

    def allowed(value: int) -> tuple[int, ...]:
        label = meaning(pair.reference, value, pair.background)
        return matching.truth.get(label, ()) if label else ()

    claimed = recoded(claims, partial(_claimed, pair, matching), "uint8")
    truth = recoded(values, lambda value: (*allowed(value), NOTHING)[0], "uint8")
    if any(len(found) > 1 for found in matching.truth.values()):
        for value in np.unique(values.ravel()[run_starts(values.ravel())]).tolist():
            np.copyto(truth, claimed, where=(values == value) & np.isin(claimed, allowed(value)))
    return truth, claimed


def _claimed(pair: Pair, matching: Matching, value: int) -> int:
    label = pair.map.label(value)
    return (*(matching.claimed.get(label, ()) if label else ()), NOTHING)[0]


def examine(pair: Pair, matching: Matching, erode: int, edges: bool) -> Detail:
    size = len(matching.legend)

    def look(box: Box) -> Detail:
        wide = box.grown(max(erode, BOUNDARY * edges)).overlap(pair.grid.box) or box
        truth, claimed = positions(pair, matching, wide)
        inner, boundaries = box.within(wide), np.zeros((2, size), np.int64)
        if edges:  # on the full reference: erosion would take these very bands away
            ours, theirs = (
                np.where(near_another(side, BOUNDARY) & (truth != NOTHING), side, NOTHING)[inner]
                for side in (claimed, truth)
            )
            shared, *own = (
                np.bincount(band[band != NOTHING], minlength=size) for band in (ours[ours == theirs], ours, theirs)
            )
            boundaries = np.stack([shared, own[0] + own[1] - shared])
        if erode:
            truth[near_another(truth, erode)] = NOTHING
        truth, claimed = truth[inner], claimed[inner]
        scored = truth != NOTHING
        keys = truth[scored].astype(np.uint16) * np.uint16(size + 1) + np.minimum(claimed[scored], size)
        wrong = scored & (truth != claimed)
        places = [
            (int(wrong[where].sum()), int(scored[where].sum()), part)
            for part in box.split(_SIDE, _SIDE)
            if (where := part.within(box))
        ]
        return Detail(np.bincount(keys, minlength=size * (size + 1)).reshape(size, -1), boundaries, places)

    total = Detail(np.zeros((size, size + 1), np.int64), np.zeros((2, size), np.int64), [])
    for part in ahead(look, list(pair.boxes()), 2):
        total.counts += part.counts
        total.boundaries += part.boundaries
        total.places = heapq.nlargest(PLACES, total.places + [place for place in part.places if place[0]])
    return total


def ees(pair: Pair, matching: Matching, scene: Scene) -> float | None:
    roles = [role for role in scene.roles if role != "dsm" and role not in INDICES] or list(scene.roles)
    source, scaling = scene.source(roles), Canvas([scene]).scaling[1]

    def classes(box: Box) -> Pixels:
        claimed = recoded(pair.map.read(pair.grid, box), partial(_claimed, pair, matching), "uint8")
        valid = (claimed != NOTHING) & source.onto(pair.grid, box).mask
        return Pixels(claimed[None], valid & pair.area.mask(pair.grid, box) if pair.area else valid)

    def image(box: Box) -> np.ndarray:
        values, valid = source.onto(pair.grid, box)
        return 255 * np.stack(
            list(physical(values if valid is None else np.where(valid, values, 0), roles, scaling).values())
        )

    return borsotti(classes, image, pair.grid.box)
