"""Adjoining scenes as one image."""

import copy
from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property

import numpy as np

from rsseg_cli.errors import RssegError
from rsseg_cli.raster import ground, stretch
from rsseg_cli.raster.align import Pixels, nothing
from rsseg_cli.raster.grid import Box, Grid
from rsseg_cli.raster.scene import Scene
from rsseg_cli.spectral.scaling import Scaling, Units


class Places:
    """Boxes that can be searched by overlap."""

    def __init__(self, boxes: Sequence[Box]) -> None:
        self.boxes = list(boxes)
        self._edges = np.array(boxes).T.copy()
        self.union = Box(*self._edges[:2].min(1).tolist(), *self._edges[2:].max(1).tolist())

    def touching(self, box: Box) -> list[int]:
        top, left, bottom, right = self._edges
        return np.flatnonzero(
            (top < box.bottom) & (bottom > box.top) & (left < box.right) & (right > box.left)
        ).tolist()


class Canvas:
    """Scenes on one lattice of pixels. Where they overlap, the first with data is seen."""

    def __init__(self, scenes: Sequence[Scene]) -> None:
        boxes = [scenes[0].grid.box_of(scene.grid) or scene.grid.box for scene in scenes]
        union = Places(boxes).union
        self.scenes = list(scenes)
        self.places = Places([box.shifted(-union.top, -union.left) for box in boxes])
        # The corner comes from the scene nearest to it, so that it does not depend on the order of the inputs.
        nearest = min(range(len(scenes)), key=boxes.__getitem__)
        self.grid: Grid = scenes[nearest].grid.crop(union.shifted(-boxes[nearest].top, -boxes[nearest].left))
        self.name = scenes[0].name
        self.roles = scenes[0].roles

    @cached_property
    def pixel_size(self) -> tuple[float, float] | None:
        return self.scenes[0].pixel_size if self.scenes[0].stated_pixel_size else ground.pixel_size(self.grid)

    @cached_property
    def scaling(self) -> tuple[Units, dict[str, Scaling]]:
        return stretch.decide(self.scenes)

    def around(self, box: Box) -> "Canvas":
        """The same canvas with only the scenes that touch a box, which is less to send to a worker."""
        part = copy.copy(self)
        part.scaling, part.pixel_size = self.scaling, self.pixel_size
        kept = self.places.touching(box) or [0]
        part.scenes, part.places = [self.scenes[n] for n in kept], Places([self.places.boxes[n] for n in kept])
        return part

    def dtype(self, roles: Sequence[str]) -> str:
        return self.scenes[0].dtype(roles)

    def read(self, box: Box, roles: Sequence[str]) -> Pixels:
        """The stored values of any box. Invalid pixels are zero."""
        found = None
        for position in self.places.touching(box):
            place = self.places.boxes[position]
            part = box.overlap(place) or box
            pixels = self.scenes[position].read(part.shifted(-place.top, -place.left), roles)
            if part == box and pixels.valid is None and found is None:
                return pixels
            found = found or nothing(len(roles), box, self.dtype(roles))
            paste(pixels, found, part.within(box))
        found = found or nothing(len(roles), box, self.dtype(roles))
        return Pixels(found.values, None) if found.mask.all() else found


def paste(pixels: Pixels, onto: Pixels, where: tuple[slice, slice]) -> None:
    """Copy the valid pixels to the places of `onto` that have none yet."""
    filled = onto.mask[where]
    if pixels.valid is None and not filled.any():
        onto.values[:, *where] = pixels.values
    else:
        np.copyto(onto.values[:, *where], pixels.values, where=pixels.mask & ~filled)
    filled |= pixels.mask


def kind_of(scene: Scene) -> object:
    """Scenes of one kind can share a canvas and its scaling."""
    return frozenset((role, layer.file.dtype, layer.calibration and layer.calibration[layer.roles.index(role)])
                     for layer in scene.layers for role in layer.bands), scene.stated_pixel_size  # fmt: skip


def adjoining(scenes: Sequence[Scene]) -> list[Canvas]:
    """Join the scenes that continue one another. Two that cover much the same ground are separate dates."""
    lattices: dict[object, list[list[tuple[Scene, Box]]]] = defaultdict(list)
    canvases = []
    for scene in scenes:
        if not scene.grid.georeferenced:
            canvases.append(Canvas([scene]))
            continue
        transform = scene.grid.transform
        phase = [round(-term % 1, 1) % 1 for term in scene.grid.to_pixels(0, 0)]
        candidates = lattices[kind_of(scene), f"{transform.a:.5g}", f"{transform.e:.5g}", *phase]
        for members in candidates:
            if box := members[0][0].grid.box_of(scene.grid):
                members.append((scene, box))
                break
        else:
            candidates.append([(scene, scene.grid.box)])
    for members in (members for candidates in lattices.values() for members in candidates):
        canvases += [Canvas(group) for group in _connected(members)]
    order = {scene: position for position, scene in enumerate(scenes)}
    return sorted(canvases, key=lambda canvas: order[canvas.scenes[0]])


def joined(scenes: Sequence[Scene]) -> Canvas:
    """All the scenes as one, whether they touch or not."""
    first = scenes[0]
    for scene in scenes[1:]:
        if not (scene.grid.georeferenced and first.grid.georeferenced and first.grid.box_of(scene.grid)):
            raise RssegError(
                f"{scene.name} is not on the grid of {first.name}: it lacks georeferencing, or its CRS, pixel size "
                "or alignment differs. Map the files one by one, then join the maps with `rsseg mosaic --warp`."
            )
        if kind_of(scene) != kind_of(first):
            raise RssegError(f"{scene.name} and {first.name} differ in their bands, bit depth or scaling.")
    return Canvas(scenes)


def _connected(members: list[tuple[Scene, Box]]) -> list[list[Scene]]:
    places = Places([box for _, box in members])
    neighbours = [set(places.touching(box.grown(1))) - {position} for position, box in enumerate(places.boxes)]
    alone = {
        position
        for position, others in enumerate(neighbours)
        if any(not _continues(members[position], members[other]) for other in others)
    }
    groups, seen = [], set()
    for start in range(len(members)):
        if start not in seen:
            group = [start]
            seen.add(start)
            for position in group if start not in alone else ():
                fresh = neighbours[position] - seen - alone
                seen |= fresh
                group += fresh
            groups.append([members[position][0] for position in sorted(group)])
    return groups


def _continues(first: tuple[Scene, Box], second: tuple[Scene, Box]) -> bool:
    """Whether two scenes are parts of one image: they only touch, or they show the same where they overlap."""
    shared = first[1].overlap(second[1])
    if not shared:
        return True
    row, column = (shared.top + shared.bottom) // 2, (shared.left + shared.right) // 2
    patch = Box(row, column, row + 1, column + 1).grown(16).overlap(shared) or shared
    one, other = (scene.read(patch.shifted(-box.top, -box.left), first[0].roles) for scene, box in (first, second))
    valid = one.mask & other.mask
    ours, theirs = one.values[:, valid].astype(float), other.values[:, valid].astype(float)
    if shared.area > 0.9 * min(first[1].area, second[1].area) and not np.array_equal(ours, theirs):
        return False
    return not valid.any() or bool(np.abs(ours - theirs).mean() <= 0.02 * np.abs(ours).mean())  # JPEG's noise passes.
