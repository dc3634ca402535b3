"""The accuracy report: one self-contained page."""

import base64
import heapq
import io
from collections.abc import Mapping, Sequence
from datetime import date
from pathlib import Path
from typing import Any

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined
from PIL import Image

from rsseg_cli import __version__
from rsseg_cli.assessment import text
from rsseg_cli.assessment.detail import PLACES, Detail, positions
from rsseg_cli.assessment.edges import NOTHING
from rsseg_cli.assessment.matching import Matching
from rsseg_cli.assessment.pairs import Pair
from rsseg_cli.outputs import MARK
from rsseg_cli.products.picture import coloured, scene_picture, thinned
from rsseg_cli.raster.align import Pixels
from rsseg_cli.raster.grid import Box
from rsseg_cli.raster.scene import Scene

_SIDE = 700
_FILES = 10
_VERDICTS = np.array([(255, 255, 255, 0), (205, 210, 214, 255), (200, 30, 60, 255)], np.uint8)  # unscored, right, wrong


def write_report(
    result: Mapping[str, Any],
    matching: Matching,
    pairs: Sequence[Pair],
    details: Mapping[Pair, Detail],
    scenes: Mapping[Pair, Scene],
    mark: str,
    path: Path,
) -> None:
    files = [(row, pair) for row, pair in zip(result["files"], pairs, strict=True) if row["pixels"]]
    shown, pair = max(files, key=lambda file: file[0]["pixels"])
    worst = heapq.nlargest(
        PLACES, ((*place, own) for own, one in details.items() for place in one.places), key=lambda p: p[0]
    )
    environment = Environment(loader=PackageLoader(__package__, "."), autoescape=True, undefined=StrictUndefined)
    page = environment.get_template("report.html.j2").render(
        result=result,
        text=text,
        legend=matching.legend,
        shown=shown,
        tall=pair.grid.height > 1.6 * pair.grid.width,
        overview=_panels(pair, matching, scenes.get(pair), pair.grid.box, dots=not details),
        files=sorted((row for row, _ in files), key=lambda row: row["oa"])[:_FILES],
        places=[_place(own, box, wrong / scored, matching, scenes.get(own)) for wrong, scored, box, own in worst],
        mark=f"{MARK}={mark}",
        version=__version__,
        today=date.today().isoformat(),
    )
    path.write_text(page, encoding="utf-8")


def _place(pair: Pair, box: Box, share: float, matching: Matching, scene: Scene | None) -> dict[str, Any]:
    row, column, grid = (box.top + box.bottom) // 2, (box.left + box.right) // 2, pair.grid
    where = f"row {row:,}, column {column:,}"
    if grid.georeferenced:
        digits, code = 5 if grid.crs and grid.crs.is_geographic else 0, grid.crs and grid.crs.to_epsg()
        where = "{:.{n}f}, {:.{n}f}".format(*grid.to_map(row, column), n=digits) + f" (EPSG:{code})" * bool(code)
    return {
        "file": pair.map.map.file.stem,
        "where": where,
        "share": share,
        "panels": _panels(pair, matching, scene, box),
    }


def _panels(pair: Pair, matching: Matching, scene: Scene | None, box: Box, *, dots: bool = False) -> dict[str, str]:
    truth, claimed = thinned(lambda part: Pixels(np.stack(positions(pair, matching, part)), None), box, _SIDE).values
    verdicts = (truth != NOTHING) * (1 + (truth != claimed))
    if dots:
        truth, verdicts = _dots(pair, matching, truth.shape)
    pictures = {"Imagery": scene_picture(scene, pair.grid, box, _SIDE)} if scene else {}
    pictures |= {
        "Map": coloured(claimed, matching.legend),
        "Reference": coloured(truth, matching.legend),
        "Errors": _VERDICTS[verdicts],
    }
    return {title: _embedded(picture, "WEBP" if title == "Imagery" else "PNG") for title, picture in pictures.items()}


def _dots(pair: Pair, matching: Matching, shape: tuple[int, ...]) -> tuple[np.ndarray, np.ndarray]:
    """Points drawn large enough to see."""
    from rsseg_cli.assessment.points import visit

    truth, verdicts, radius = np.full(shape, NOTHING), np.zeros(shape, int), max(shape) // 130
    for one in visit([pair]):
        if place := matching.place(one.truth, one.claimed):
            row, column = one.pixel[0] * shape[0] // pair.grid.height, one.pixel[1] * shape[1] // pair.grid.width
            dot = slice(max(0, row - radius), row + radius + 1), slice(max(0, column - radius), column + radius + 1)
            truth[dot], verdicts[dot] = place[0], 1 + (place[0] != place[1])
    return truth, verdicts


def _embedded(picture: np.ndarray, kind: str) -> str:
    buffer = io.BytesIO()
    Image.fromarray(picture).save(buffer, kind)
    return f"data:image/{kind.lower()};base64,{base64.b64encode(buffer.getvalue()).decode()}"
