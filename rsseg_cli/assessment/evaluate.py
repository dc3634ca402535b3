"""`evaluate`: scoring maps against references."""

from collections import Counter
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any, Unpack

import numpy as np

from rsseg_cli.assessment import detail
from rsseg_cli.assessment.edges import BOUNDARY, partition_scores
from rsseg_cli.assessment.matching import Matching, match
from rsseg_cli.assessment.pairs import Pair, Tally, find_pairs
from rsseg_cli.assessment.scores import scores
from rsseg_cli.assessment.text import as_csv
from rsseg_cli.console import log, progress
from rsseg_cli.errors import RssegError, UsageError
from rsseg_cli.labels.label import Label
from rsseg_cli.labels.pairing import open_area, partners
from rsseg_cli.labels.survey import means_background
from rsseg_cli.labels.table import load_table
from rsseg_cli.legend import Legend, name_key
from rsseg_cli.outputs import fingerprint, mark_in_text, produce, protect
from rsseg_cli.pipeline import ahead
from rsseg_cli.raster.align import covered
from rsseg_cli.raster.layer import Reading, ReadingOptions
from rsseg_cli.raster.scene import Scene
from rsseg_cli.raster.sources import Inputs, every_scene

MAX_ERODE = 128


def evaluate(
    pred: Inputs,
    gt: Inputs,
    *,
    classes: str | Path | None = None,
    exclude: str | Sequence[str | int] = (),
    erode: int = 0,
    field: str | None = None,
    unlabelled: str | None = None,
    aoi: str | Path | None = None,
    edges: bool = False,
    images: Inputs | None = None,
    report: str | Path | None = None,
    csv: str | Path | None = None,
    overwrite: bool = False,
    **imagery: Unpack[ReadingOptions],
) -> dict[str, Any]:
    """Score maps against their references, pooled into one confusion matrix. Returns what `--json` prints."""
    if not 0 <= erode <= MAX_ERODE:
        raise UsageError(f"--erode must be from 0 to {MAX_ERODE} pixels.")
    if report and Path(report).suffix.lower() not in (".html", ".htm"):
        raise UsageError(f"--report {report} must end in .html.")
    table, area = load_table(classes) if classes else None, open_area(aoi)
    # Here an area of interest only limits the work; for `train` it is fully labelled ground.
    pairs = find_pairs(pred, gt, field, area, means_background(unlabelled, None))
    scenes = _imagery(pairs, images, Reading(**imagery)) if images else {}
    at_points = all(getattr(pair.reference, "points", False) for pair in pairs)
    if at_points:
        if erode or edges or pairs[0].background:
            raise UsageError("--erode, --edges and --unlabelled background need a raster or polygons, not points.")
        from rsseg_cli.assessment import points

        visits = points.visit(pairs)
        if not visits:
            raise RssegError(f"{pairs[0].reference.name} has no point on the ground scored whose class is filled in.")
    tallies = points.tallies(visits) if at_points else _tallies(pairs)
    pooled: Tally = Counter()
    for tally in tallies.values():
        pooled.update(tally)
    declared = {Label(c.code, c.name if c.named else None, c.colour) for pair in pairs for c in pair.map.map.recorded}
    matching = match(pooled, declared, table, pairs[0].background)
    legend, excluded = matching.legend, _excluded(exclude, matching.legend)
    looked = (erode or edges or report) and not at_points
    details = {pair: detail.examine(pair, matching, erode, edges) for pair in tallies} if looked else {}
    counts = {pair: details[pair].counts if looked else matching.confusion(tally) for pair, tally in tallies.items()}
    if not any(own.any() for own in counts.values()):
        raise RssegError(
            f"{pairs[0].reference.name} gives no class to any pixel of the map{' in the area of interest' * bool(aoi)}."
        )

    total = np.sum(list(counts.values()), axis=0)
    estimates = points.weighted(visits, matching, excluded) if at_points else None
    result = estimates or scores(total, legend, excluded)
    result["unpredicted"] = total[:, -1].tolist()
    result["files"] = [
        {"name": Path(pair.map.name).stem, "pred": pair.map.name, "gt": pair.reference.name}
        | {key: value for key, value in scores(own, legend, excluded).items() if key in ("pixels", "oa", "miou")}
        for pair, own in counts.items()
    ]
    if edges:
        result |= _edge_scores(details, matching, excluded, scenes)
    result["protocol"] = {
        "matched_by": matching.by,
        "unit": "points" if at_points else "pixels",
        "weighted": bool(estimates),
        "averaged": [
            row["name"] for n, row in enumerate(result["classes"]) if row["iou"] is not None and n not in excluded
        ],
        "excluded": [legend[n].name for n in excluded],
        "erode": erode,
        "unlabelled": "background" if pairs[0].background else "ignore",
        "aoi": area and Path(area.name).name,
        "boundary": BOUNDARY if edges else None,
        "made_by": _makers(pairs),
    }

    inputs = [side.path for pair in pairs for side in (pair.map, pair.reference)] + [str(classes or ""), str(aoi or "")]
    protect(filter(None, inputs), [Path(path) for path in (report, csv) if path])
    if csv:
        _write_csv(Path(csv), as_csv(result).encode("utf-8-sig"), overwrite)
    if report:
        from rsseg_cli.assessment.report import write_report

        mark = fingerprint(
            result, [(pair.map.stamp, pair.reference.stamp) for pair in pairs], [s.identity for s in scenes.values()]
        )
        write = partial(write_report, result, matching, list(counts), details, scenes, mark)
        produce(Path(report), mark, mark_in_text, overwrite, write)
        log.info("The report is %s.", report)
    return result


def _makers(pairs: Sequence[Pair]) -> list[dict[str, str]]:
    tags = (pair.map.map.file.tags for pair in pairs)
    found = {(own["RSSEG_MODEL"], own.get("RSSEG_SETTINGS", "")) for own in tags if "RSSEG_MODEL" in own}
    return [{"model": model, "settings": settings} for model, settings in sorted(found)]


def _write_csv(path: Path, data: bytes, overwrite: bool) -> None:
    """A CSV has no room for a fingerprint, so its contents serve as one."""
    produce(
        path,
        fingerprint(data),
        lambda old: fingerprint(old.read_bytes()),
        overwrite,
        lambda draft: draft.write_bytes(data),
    )


def _tallies(pairs: Sequence[Pair]) -> dict[Pair, Tally]:
    work = [(pair, box) for pair in pairs for box in pair.boxes()]
    found: dict[Pair, Tally] = {}
    with progress("Scoring", len(work)) as advance:
        for (pair, _), tally in zip(work, ahead(lambda item: item[0].tally(item[1]), work, 2), strict=True):
            found.setdefault(pair, Counter()).update(tally)
            advance(1)
    return found


def _imagery(pairs: Sequence[Pair], images: Inputs, reading: Reading) -> dict[Pair, Scene]:
    scenes = every_scene(images, reading)
    names = [pair.map.name for pair in pairs]
    chosen = (
        [0] * len(pairs)
        if len(scenes) == 1
        else partners(names, [Path(n).stem for n in names], [f"{s.stem}.tif" for s in scenes])
    )
    found = {pair: scenes[n] for pair, n in zip(pairs, chosen, strict=True)}
    for pair, scene in found.items():
        if not covered(scene.grid, pair.grid, scene.name):
            raise RssegError(f"{scene.name} does not overlap {pair.map.name}.")
    return found


def _excluded(exclude: str | Sequence[str | int], legend: Legend) -> list[int]:
    known = {str(c.code): n for n, c in enumerate(legend)} | {name_key(c.name): n for n, c in enumerate(legend)}
    items = [name_key(str(item)) for item in ([exclude] if isinstance(exclude, str) else exclude or ())]
    words = [word.strip() for item in items for word in ([item] if item in known else item.split(","))]
    if unknown := [word for word in words if word not in known]:
        raise UsageError(
            f"--exclude {unknown[0]}: there is no such class. The classes are {', '.join(c.name for c in legend)}."
        )
    return sorted({known[word] for word in words})


def _edge_scores(
    details: dict[Pair, detail.Detail], matching: Matching, excluded: list[int], scenes: dict[Pair, Scene]
) -> dict[str, float | None]:
    """Boundary IoU is pooled; the others are means over the files, as in the paper."""
    shared, either = np.delete(np.sum([one.boundaries for one in details.values()], axis=0), excluded, 1)
    each = [partition_scores(one.counts) for one in details.values() if one.counts.any()]
    found = {"boundary_iou": (shared[either > 0] / either[either > 0]).tolist()}
    found |= {name: [own[name] for own in each] for name in each[0]}
    if scenes:
        found["ees"] = [q for pair in details if (q := detail.ees(pair, matching, scenes[pair])) is not None]
    return {name: float(np.mean(values)) if values else None for name, values in found.items()}
