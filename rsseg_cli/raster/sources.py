"""From what the user typed to scenes."""

import re
import sys
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

from rsseg_cli.console import log
from rsseg_cli.errors import BatchError, RssegError, UsageError
from rsseg_cli.formats import RASTERS, SIDECARS
from rsseg_cli.raster import products
from rsseg_cli.raster.align import covered
from rsseg_cli.raster.file import RasterFile
from rsseg_cli.raster.layer import Layer, Reading, heights, imagery
from rsseg_cli.raster.opening import is_url
from rsseg_cli.raster.roles import INFRARED, parse
from rsseg_cli.raster.scene import Scene

Inputs = str | Path | Iterable[str | Path]

IMAGERY = frozenset({"imagery", "indices"})  # the kinds of rsseg's own outputs that count as scenes


def expand(inputs: Inputs, suffixes: set[str] = RASTERS) -> Iterator[tuple[str, bool]]:
    """Each path, and whether the user named it rather than a folder or a list that holds it."""
    for item in map(str, [inputs] if isinstance(inputs, str | Path) else inputs):
        if item == "-":
            lines = [line for line in re.split(r"[\r\n\0]", sys.stdin.read().removeprefix("\ufeff")) if line.strip()]
            listed = [line for line in lines if line != "-" and Path(line).suffix.lower() not in SIDECARS]
            yield from ((path, False) for path, _ in expand(listed, suffixes) if not _is_scratch(Path(path)))
        elif not is_url(item) and Path(item).is_dir():
            files = Path(item).glob("GRANULE/*/IMG_DATA/**/*") if Path(item).suffix == ".SAFE" else Path(item).iterdir()
            found = [f for f in files if f.suffix.lower() in suffixes and not f.name.startswith(".") and not f.is_dir()]
            yield from ((str(file), False) for file in sorted(found) if not products.is_extra(file))
        else:
            yield item, True


def single(source: str | Path) -> str:
    """The one file that a command takes. From a list or a folder, a map's extra layers are passed over."""
    paths = [
        path
        for path, named in expand(source)
        if named or not re.search(r"_(confidence|probabilities|edges)\.tif$", path)
    ]
    if len(paths) != 1:
        raise RssegError(f"{source} gives {len(paths)} rasters, but one is needed. `rsseg mosaic` joins several.")
    return paths[0]


def _is_scratch(path: Path) -> bool:
    return any(folder.name.startswith(".") and folder.suffix == ".rsseg" for folder in path.parents)


@dataclass
class Failures:
    """The inputs of a batch that went wrong, while the others carry on."""

    messages: list[str] = field(default_factory=list)

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> bool:
        if caught := isinstance(error, RssegError) and not isinstance(error, UsageError):
            self.messages.append(str(error))
        return caught

    def check(self, written: Iterable[Path] = ()) -> None:
        if self.messages:
            raise BatchError(list(dict.fromkeys(self.messages)), list(written))


def find_files(inputs: Inputs, kinds: frozenset[str], failures: Failures) -> list[RasterFile]:
    """Open the inputs. Folders and lists are read past rsseg's own outputs of other kinds than these."""
    files: dict[str, RasterFile] = {}
    inputs = [inputs] if isinstance(inputs, str | Path) else list(inputs)
    for path, named in expand(inputs):
        with failures:
            file = RasterFile.open(path)
            kind = file.tags.get("RSSEG_KIND")
            if kind in (None, *kinds):
                files.setdefault(file.stamp, file)
            elif named:
                raise RssegError(f"{file.name} holds {kind} written by rsseg, which this command does not take.")
    if not files and not failures.messages:
        raise RssegError(f"Found no raster to read in {', '.join(map(str, inputs)) or 'the inputs'}.")
    return list(files.values())


def find_scenes(inputs: Inputs, reading: Reading, failures: Failures) -> list[Scene]:
    scenes = as_scenes(find_files(inputs, IMAGERY, failures), reading, failures)
    tell_assumptions(scenes)
    return scenes


def every_scene(inputs: Inputs, reading: Reading) -> list[Scene]:
    """Like `find_scenes`, for work that cannot carry on past a bad file."""
    failures = Failures()
    scenes = find_scenes(inputs, reading, failures)
    failures.check()
    return scenes


def tell_assumptions(scenes: list[Scene]) -> None:
    for note, count in Counter(note for scene in scenes for note in scene.notes).items():
        first = next(scene.name for scene in scenes if note in scene.notes)
        log.info("%s%s: %s.", first, f" and {count - 1} more" * (count > 1), note)


def as_scenes(files: list[RasterFile], reading: Reading, failures: Failures) -> list[Scene]:
    surfaces = [heights(RasterFile.open(path)) for path, _ in expand(reading.dsm)] if reading.dsm else None
    scenes = []
    for group in _without_repeats(_grouped(files)):
        with failures:
            scene = _scene(group, reading)
            scenes.append(scene if surfaces is None else replace(scene, heights=_covering(scene, surfaces)))
    return _doubted_together(scenes)


def _doubted_together(scenes: list[Scene]) -> list[Scene]:
    """A tile of water or concrete does not show that it is colour-infrared, but the others of its folder do."""

    def batch(scene: Scene) -> object:
        return Path(scene.name).parent, scene.layers[0].file.count

    guessed = Counter(batch(scene) for scene in scenes if scene.layers[0].guessed)
    infrared = Counter(batch(scene) for scene in scenes if scene.layers[0].doubt == INFRARED)
    doubt = "its bands have no names, and many files beside it look colour-infrared"
    return [
        replace(scene, layers=(scene.layers[0].doubted(doubt),))
        if scene.layers[0].guessed and infrared[batch(scene)] >= max(2, guessed[batch(scene)] / 4)
        else scene
        for scene in scenes
    ]


def _grouped(files: list[RasterFile]) -> list[list[RasterFile]]:
    groups: dict[object, list[RasterFile]] = defaultdict(list)
    for file in files:
        member = products.member(file.path) if file.count == 1 else None
        folder = re.sub(r"[/\\]R\d+m$", "", str(Path(file.name).parent))  # Sentinel-2 has a folder per resolution.
        groups[(folder, member.product) if member else file].append(file)
    return list(groups.values())


def _without_repeats(groups: list[list[RasterFile]]) -> list[list[RasterFile]]:
    """Pass over an index stack that lies beside the scene that it was made from."""
    stems = {_stem(group) for group in groups}
    return [g for g in groups if g[0].tags.get("RSSEG_SCENE") not in stems - {_stem(g)}]


def _stem(group: list[RasterFile]) -> str:
    member = products.member(group[0].path)
    return member.product if member and len(group) > 1 else group[0].stem


def _scene(group: list[RasterFile], reading: Reading) -> Scene:
    first = group[0]
    members = [products.member(file.path) if file.count == 1 else None for file in group]
    if len(group) == 1:
        known = members[0] if members[0] and members[0].sensor and not reading.bands else None
        return Scene(first.name, first.stem, (imagery(first, reading, known),), (), reading.pixel_size)
    name = str(Path(first.name).with_name(_stem(group)))
    if reading.bands:
        stated = parse(reading.bands, len(group), name)
        members = [m._replace(role=role) if m and role else None for m, role in zip(members, stated, strict=True)]
    layers: dict[str, Layer] = {}
    for file, member in sorted(zip(group, members, strict=True), key=lambda pair: -pair[0].grid.box.area):
        if member and member.role not in layers and (member.role != "pan" or reading.bands):
            layers[member.role] = imagery(file, reading, member)
    return Scene(name, _stem(group), tuple(layers.values()), (), reading.pixel_size)


def _covering(scene: Scene, surfaces: list[Layer]) -> tuple[Layer, ...]:
    """The DSM files for a scene: those that bear its numbers first, then whichever lie on its ground."""

    def numbers(stem: str) -> list[int]:
        return [int(number) for number in re.findall(r"\d+", stem)]

    namesakes = [layer for layer in surfaces if layer.file.stem.casefold() == scene.stem.casefold()]
    namesakes = namesakes or [layer for layer in surfaces if numbers(layer.file.stem) == numbers(scene.stem) != []]
    placed = [layer for layer in surfaces if layer.file.grid.georeferenced and scene.grid.georeferenced]
    found = [
        layer
        for layer in dict.fromkeys(surfaces if len(surfaces) == 1 else namesakes + placed)
        if covered(layer.file.grid, scene.grid, layer.file.name)
    ]
    if not found:
        raise RssegError(f"No file given with --dsm covers {scene.name}.")
    return tuple(found)
