"""Measures of boundaries and regions: erosion, boundary IoU, PRI, GCE, VoI and EES."""

import math
from collections.abc import Callable

import numpy as np

from rsseg_cli.raster.align import Pixels
from rsseg_cli.raster.grid import Box
from rsseg_cli.raster.streaming import boxes

NOTHING = 255  # in place of a position in the legend
BOUNDARY = 3  # pixels; the depth of the bands that boundary IoU compares


def near_another(classes: np.ndarray, radius: int) -> np.ndarray:
    """Whether another class lies within a disc of this radius. NOTHING and the edge of the array are no class."""
    return (_highest(classes + np.uint8(1), radius) > classes + np.uint8(1)) | (_highest(~classes, radius) > ~classes)


def _highest(values: np.ndarray, radius: int) -> np.ndarray:
    """The maximum over a disc, as one line of it after another."""
    line, result, half = values.copy(), values.copy(), 0
    for down in range(radius, -1, -1):
        while half < math.isqrt(radius**2 - down**2):
            half += 1
            np.maximum(line[:, half:], values[:, :-half], out=line[:, half:])
            np.maximum(line[:, :-half], values[:, half:], out=line[:, :-half])
        np.maximum(result[down:], line[: -down or None], out=result[down:])
        np.maximum(result[: -down or None], line[down:], out=result[: -down or None])
    return result


def partition_scores(counts: np.ndarray) -> dict[str, float]:
    """How alike two partitions are, whatever their parts are called."""
    n = counts.astype(float)
    a, b, total = n.sum(1), n.sum(0), n.sum()

    def entropy(amounts: np.ndarray) -> float:
        shares = amounts[amounts > 0] / total
        return float(-shares @ np.log2(shares))

    disagreeing = a @ a + b @ b - 2 * (n**2).sum()
    refined = max((n**2 / np.maximum(a, 1)[:, None]).sum(), (n**2 / np.maximum(b, 1)).sum())
    return {
        "pri": float(1 - disagreeing / (total * (total - 1))) if total > 1 else 1.0,
        "gce": float(1 - refined / total),
        "voi": max(0.0, 2 * entropy(n) - entropy(a) - entropy(b)),
    }


def borsotti(classes: Callable[[Box], Pixels], image: Callable[[Box], np.ndarray], whole: Box) -> float | None:
    """EES, which is Borsotti's Q (HAE-RNet, eq. 1), over the map's 4-connected regions. `image` is on 0..255."""
    from rsseg_cli.raster.runs import Runs

    runs = Runs.of(classes, whole)
    areas = runs.totals(runs.lengths)
    if not len(areas):
        return None
    sums, errors = np.zeros((len(image(Box(0, 0, 1, 1))), len(areas) + 1)), np.zeros(len(areas) + 1)
    for box in boxes(whole, 32):
        regions = runs.painted(runs.regions, box).ravel()  # VOID lands in the spare last place.
        for total, band in zip(sums, image(box), strict=True):
            np.add.at(total, regions, band.ravel().astype(float))
    means = sums / np.append(areas, 1)
    for box in boxes(whole, 32):
        regions = runs.painted(runs.regions, box).ravel()
        np.add.at(errors, regions, np.linalg.norm(image(box).reshape(len(means), -1) - means[:, regions], axis=0))
    _, inverse, alike = np.unique(areas, return_inverse=True, return_counts=True)
    terms = errors[:-1] ** 2 / (1 + np.log(areas)) + (alike[inverse] / areas) ** 2
    return float(math.sqrt(len(areas)) / (1e4 * areas.sum()) * terms.sum())
