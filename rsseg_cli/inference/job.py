"""A job: one canvas, fitted to one model."""

import math
import statistics
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from rsseg_cli.console import log
from rsseg_cli.errors import RssegError, UsageError
from rsseg_cli.inference.lattice import Axis, Index, Lattice
from rsseg_cli.inference.tta import VIEWS
from rsseg_cli.modelfile.card import Card
from rsseg_cli.raster.canvas import Canvas
from rsseg_cli.raster.grid import Box
from rsseg_cli.raster.layer import patches
from rsseg_cli.raster.resample import Zoom, reach, zoom_for
from rsseg_cli.raster.scene import Scene
from rsseg_cli.spectral.prepare import channel, for_model, physical
from rsseg_cli.spectral.scaling import Scaling
from rsseg_cli.spectral.table import ingredients, needed

MAX_WINDOW = 8192
TOO_COARSE, TOO_FINE = 4, 40  # how many times outside a model's resolutions imagery may lie
EDGE_MAPS = 5
_MOST_ZOOM = 64
_LOGIT_BYTES = 2**28  # held while a strip is in progress
_FULL_WINDOWS = 1.2  # They run faster per pixel than windows shrunk to fit, so they may cover this many times more.
_UNFAMILIAR = 4  # standard deviations


@dataclass(frozen=True)
class Settings:
    """All the options that change a map."""

    tta: str = "none"
    window: int | None = None
    overlap: int | None = None
    res: float | str | None = None
    layers: tuple[str, ...] = ()  # any of confidence, probabilities and edges

    def checked(self, card: Card) -> "Settings":
        if self.tta not in VIEWS:
            raise UsageError(f"--tta must be one of {', '.join(VIEWS)}, not {self.tta!r}.")
        if self.window is not None and not 0 < self.window <= MAX_WINDOW:
            raise UsageError(f"--window must be from 1 to {MAX_WINDOW} pixels.")
        window = self.window and -(-self.window // card.multiple) * card.multiple
        if card.fixed_window and window not in (None, card.window):
            raise UsageError(f"This model runs only with --window {card.window}.")
        if self.overlap is not None and not 0 <= self.overlap <= (window or card.window) * 3 // 4:
            raise UsageError(f"--overlap must be from 0 to three quarters of the window, {window or card.window}.")
        if "edges" in self.layers and (card.architecture != "haernet" or card.settings.get("edge") is False):
            raise UsageError("--edge-maps needs a haernet model with its edge branch.")
        return replace(self, window=window, res=_resolution(self.res))


def _resolution(res: float | str | None) -> float | str | None:
    if res is None or str(res).lower() == "native":
        return res and "native"
    try:
        metres = float(res)
    except ValueError:
        metres = math.nan
    if not 0 < metres < math.inf:
        raise UsageError(f"--res must be a size in metres or `native`, not {res!r}.")
    return metres


def working_resolution(scene: Scene | Canvas, card: Card, res: float | str | None) -> float | None:
    """The metres per pixel at which the network sees a scene. None leaves its pixels as they are."""
    if not scene.pixel_size:
        if isinstance(res, float):
            raise RssegError(f"{scene.name} has no georeferencing, so --res needs --pixel-size.")
        return None
    own = statistics.geometric_mean(scene.pixel_size)
    if isinstance(res, float) and not 1 / _MOST_ZOOM / 4 <= own / res <= _MOST_ZOOM:
        raise RssegError(f"--res {res:g} is too far from the {own:.3g} m pixels of {scene.name}. It is in metres.")
    if res or not card.resolution:
        return res if isinstance(res, float) else None
    finest, coarsest = card.resolution
    if not finest / TOO_FINE <= own <= coarsest * TOO_COARSE:
        raise RssegError(
            f"{scene.name} has {own:.3g} m pixels, but this model takes {finest / TOO_FINE:.3g} to "
            f"{coarsest * TOO_COARSE:.3g} m, so its map would be wrong. Train a model for this imagery with "
            "`rsseg train SCENE LABELS -o mine.safetensors`. If the pixel size is misstated, pass --pixel-size; "
            "--res native runs the model regardless."
        )
    return min(max(own, finest), coarsest)


def check_fit(scene: Scene, card: Card, res: float | str | None = None) -> None:
    scene.require(needed(card.required, scene.roles), "the model")
    numbered = [name for name in card.names if name.startswith("band")]
    if numbered and len(numbered) != sum(role.startswith("band") for role in scene.roles):
        raise RssegError(
            f"{scene.name} has the bands {','.join(scene.roles)}, but the model takes {','.join(card.names)}."
        )
    working_resolution(scene, card, res)


@dataclass(frozen=True, eq=False)
class Job:
    canvas: Canvas
    card: Card
    settings: Settings
    roles: tuple[str, ...]
    scaling: dict[str, Scaling]
    zoom: Zoom

    @classmethod
    def plan(cls, canvas: Canvas, card: Card, settings: Settings) -> "Job":
        have = set(canvas.roles)
        roles = needed([name for name in card.names if name in have or have.issuperset(ingredients(name))], have)
        units, scaling = canvas.scaling
        deep = card.units == "counts" and any(band.full > 1 for band in scaling.values())
        if card.units not in ("picture", units) and not deep:
            fix = (
                "Say how to get reflectance with --scale and --offset."
                if card.units == "reflectance"
                else "Train on imagery like it."
            )
            raise RssegError(f"{canvas.name} holds {units} values, but the model was trained on {card.units}. {fix}")
        zoom = zoom_for(canvas.pixel_size, working_resolution(canvas, card, settings.res))
        return cls(canvas, card, settings, roles, for_model(scaling, card.units), zoom)

    @cached_property
    def working(self) -> Box:
        return self.canvas.grid.zoomed(self.zoom).box

    @cached_property
    def lattice(self) -> Lattice:
        card, settings = self.card, self.settings
        window = settings.window or card.window
        if settings.tta == "multiscale" and not (settings.window or card.fixed_window):
            window = max(1, window * 2 // 3 // card.multiple) * card.multiple  # so that the largest view is the card's
        overlap = min(card.overlap, window // 4) if settings.overlap is None else min(settings.overlap, window * 3 // 4)

        def laid(shrink: bool) -> Lattice:
            return Lattice(
                *(
                    Axis.over(size, window, overlap, card.multiple, card.stride, shrink=shrink)
                    for size in self.working.shape
                )
            )

        full, snug = laid(False), laid(True)
        if card.fixed_window or (
            min(self.working.shape) >= window and (settings.window or full.pixels < _FULL_WINDOWS * snug.pixels)
        ):
            return full
        return snug

    @property
    def masking(self) -> tuple[str, ...]:
        """The bands that decide which pixels get a class. A gap in the heights does not."""
        return tuple(role for role in self.roles if role != "dsm") or self.roles

    @property
    def depth(self) -> int:
        """How many planes the network gives."""
        return len(self.card.classes) + EDGE_MAPS * ("edges" in self.settings.layers)

    @property
    def enlargement(self) -> Zoom:
        """From logits to the canvas's pixels."""
        return self.card.stride / self.zoom[0], self.card.stride / self.zoom[1]

    def logits_under(self, cell: Box) -> Box:
        limit = Box(0, 0, *(-(-size // self.card.stride) for size in self.working.shape))
        return reach(cell, self.enlargement, limit)

    def windows_under(self, cell: Box) -> list[Index]:
        return self.lattice.covering(Box(*(edge * self.card.stride for edge in self.logits_under(cell))))

    @cached_property
    def cell(self) -> int:
        """The side of the squares of the output that are finished, kept and resumed one by one."""
        side = 1024 if self.depth <= 24 else 512 if self.depth <= 96 else 256
        return max(64, side >> max(0, math.ceil(math.log2(max(self.zoom) / 2))))

    def strips(self) -> Iterator[Box]:
        """Full-height parts of the canvas, narrow enough that the logits in progress fit a fixed budget."""
        rows = 2 * self.lattice.rows.window + self.cell * self.zoom[0]
        widest = _LOGIT_BYTES * self.card.stride**2 / (4 * self.depth * rows * self.zoom[1])
        grid = self.canvas.grid
        count = math.ceil(grid.width / max(self.cell, widest))
        return grid.box.split(grid.height, math.ceil(grid.width / count / self.cell) * self.cell)

    def warn_if_unfamiliar(self) -> None:
        scene = self.canvas.scenes[0]
        blocks = [scene.read(box, self.roles) for box in patches(scene.grid.box)[::5]]
        pixels = np.concatenate([block.values[:, ::4, ::4][:, block.mask[::4, ::4]] for block in blocks], 1)
        bands = physical(pixels[:, None], self.roles, self.scaling)
        for wanted in self.card.channels:
            value = channel(wanted.name, bands, self.scaling) if wanted.name != "dsm" and pixels.size else None
            if value is not None and abs(value.mean() - wanted.mean) > _UNFAMILIAR * wanted.std:
                log.warning(
                    "%s: %s averages %.3g, far from the %.3g ± %.3g of the training data. Check --bands and --scale.",
                    *(scene.name, wanted.name, value.mean(), wanted.mean, wanted.std),
                )
                return
