"""Gathering the scenes of a run and their labels."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatch
from pathlib import Path
from typing import Literal

from rsseg_cli.errors import RssegError
from rsseg_cli.labels.label import Labels
from rsseg_cli.labels.pairing import open_labels, pair
from rsseg_cli.raster.canvas import adjoining
from rsseg_cli.raster.grid import Box
from rsseg_cli.raster.layer import Reading
from rsseg_cli.raster.scene import Scene
from rsseg_cli.raster.sources import Inputs, every_scene, expand
from rsseg_cli.spectral.scaling import Scaling, Units
from rsseg_cli.training.recipe import Data

Use = Literal["train", "val", "split"]


@dataclass(frozen=True, eq=False)
class Example:
    source: int  # its position in the recipe's data
    scene: Scene
    labels: Labels
    use: Use
    units: Units
    scaling: dict[str, Scaling]
    ground: str  # Scenes that adjoin share this name, and `place` says where each lies.
    place: Box


def below(root: Inputs, pattern: str | None) -> Inputs:
    if not pattern:
        return root
    found = _found(root, pattern)
    return found[0] if len(found) == 1 and found[0].is_dir() else found


def _found(root: Inputs, pattern: str) -> list[Path]:
    found = sorted(Path(str(root)).glob(pattern))
    if not found:
        raise RssegError(f"The recipe looks for {pattern} in {root}, and finds nothing. Unpack the archives there.")
    return found


def scenes_of(data: Data, images: Inputs, reading: Reading) -> tuple[list[Scene], Reading]:
    reading = replace(
        reading,
        bands=reading.bands or data.bands,
        pixel_size=reading.pixel_size or data.pixel_size,
        dsm=reading.dsm or (_found(images, data.dsm) if data.dsm else None),
    )
    return every_scene(below(images, data.images), reading), reading


def named(scene: Scene, patterns: Sequence[str]) -> bool:
    return any(fnmatch(scene.stem, pattern) for pattern in patterns)


def gather(
    source: int, data: Data, images: Inputs, labels: Inputs, reading: Reading, field: str | None, use: Use
) -> list[Example]:
    found = open_labels(below(labels, data.labels), field)
    own = {Path(one.path).resolve() for one in found}
    if isinstance(images, str | Path) and Path(images).is_dir() and not data.images:
        images = [path for path, _ in expand(images) if Path(path).resolve() not in own] or images
    scenes = [
        s for s in scenes_of(data, images, reading)[0] if named(s, data.train + data.val) and not named(s, data.test)
    ]
    if not scenes:
        raise RssegError(f"{images} holds none of the scenes that the recipe trains on.")
    paired = pair([s.name for s in scenes], [s.stem for s in scenes], found, below(labels, data.labels))
    labels_of = dict(zip(scenes, paired, strict=True))
    if any(named(scene, data.val) for scene in scenes):
        use = "train"
    return [
        Example(
            source,
            scene,
            labels_of[scene],
            "val" if named(scene, data.val) else use,
            *canvas.scaling,
            canvas.name,
            place,
        )
        for canvas in adjoining(scenes)
        for scene, place in zip(canvas.scenes, canvas.places.boxes, strict=True)
    ]
