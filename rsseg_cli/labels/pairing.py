"""Finding the labels that belong to each scene or map."""

import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from rsseg_cli.errors import RssegError
from rsseg_cli.formats import RASTERS, VECTORS
from rsseg_cli.labels.label import Labels
from rsseg_cli.labels.rasters import RasterLabels
from rsseg_cli.raster.classmap import ClassMap
from rsseg_cli.raster.file import RasterFile
from rsseg_cli.raster.sources import Inputs, expand

if TYPE_CHECKING:
    from rsseg_cli.labels.vectors import Area

_AFFIXES = {
    "classes", "pred", "preds", "prediction", "predicted", "map", "seg", "gt", "gts", "truth", "groundtruth", "ref",
    "reference", "label", "labels", "lbl", "mask", "masks", "lc", "noboundary", "image", "images", "img", "rgb", "rgbn",
    "rgbir", "irrg", "sat",
}  # fmt: skip


def key(stem: str) -> str:
    """A name without the words that tell an image from its labels."""
    return "_".join(word for word in re.split(r"[-_. ]+", stem.casefold()) if word not in _AFFIXES)


def open_area(path: str | Path | None) -> "Area | None":
    if not path:
        return None
    from rsseg_cli.labels.vectors import Area

    return Area(path)


def open_labels(inputs: Inputs, field: str | None) -> list[Labels]:
    found: list[Labels] = []
    for path, named in expand(inputs, {*RASTERS, *VECTORS}):
        if Path(path).suffix.lower() in (*VECTORS, ".json"):
            from rsseg_cli.labels.vectors import VectorLabels  # Its libraries take long to import.

            if named or Path(path).name != "index.gpkg":
                found.append(VectorLabels(path, field))
        elif (file := RasterFile.open(path)).tags.get("RSSEG_KIND", "classes") == "classes" or named:
            found.append(RasterLabels(ClassMap.of(file)))
    if not found:
        raise RssegError(f"Found no labels in {inputs}.")
    return found


def partners(names: Sequence[str], stems: Sequence[str], others: Sequence[str]) -> list[int]:
    """For each stem, the position of its namesake among the paths in `others`."""
    exact, loose = defaultdict(list), defaultdict(list)
    for position, other in enumerate(others):
        exact[Path(other).stem.casefold()].append(position)
        loose[key(Path(other).stem)].append(position)
    found = [exact.get(stem.casefold()) or loose.get(key(stem), []) for stem in stems]
    for name, positions in zip(names, found, strict=True):
        if len(positions) > 1:
            raise RssegError(f"{name} could pair with {some([others[n] for n in positions])}. Keep one of them.")
    if lonely := [name for name, positions in zip(names, found, strict=True) if not positions]:
        raise RssegError(f"{some(lonely)}: no file of that name among {some(others)}. Files are paired by name.")
    return [positions[0] for positions in found]


def pair(names: Sequence[str], stems: Sequence[str], labels: list[Labels], source: Inputs) -> list[Labels]:
    """One file that the user named serves every scene; a folder's files go by name."""
    if len(labels) == 1 and not (isinstance(source, str | Path) and Path(source).is_dir()):
        return labels * len(names)
    return [labels[position] for position in partners(names, stems, [one.name for one in labels])]


def some(names: Sequence[object], most: int = 3) -> str:
    return ", ".join(map(str, names[:most])) + f" and {len(names) - most} more" * (len(names) > most)
