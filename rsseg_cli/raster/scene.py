"""A scene: named bands on one grid, from one file or from one file per band."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from rsseg_cli.errors import RssegError
from rsseg_cli.raster import ground, products
from rsseg_cli.raster.align import Aligned, Pixels, both, nothing
from rsseg_cli.raster.grid import Box, Grid
from rsseg_cli.raster.layer import Layer
from rsseg_cli.raster.roles import suggestions


@dataclass(frozen=True, eq=False)
class Scene:
    name: str  # for messages
    stem: str  # for naming outputs
    layers: tuple[Layer, ...]  # The first has the finest grid, which is the scene's.
    heights: tuple[Layer, ...] = ()  # the DSM files that cover it
    stated_pixel_size: float | None = None

    @property
    def grid(self) -> Grid:
        return self.layers[0].file.grid

    @cached_property
    def roles(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(role for layer in (*self.layers, *self.heights) for role in layer.bands))

    @cached_property
    def pixel_size(self) -> tuple[float, float] | None:
        stated = self.stated_pixel_size
        return (stated, stated) if stated else ground.pixel_size(self.grid)

    @property
    def paths(self) -> list[str]:
        return [layer.file.path for layer in (*self.layers, *self.heights)]

    @property
    def notes(self) -> list[str]:
        return list(dict.fromkeys(note for layer in self.layers for note in layer.notes))

    @property
    def identity(self) -> list[object]:
        """All that decides its pixels, for fingerprints."""
        return [
            (
                layer.file.stamp,
                layer.file.grid.transform[:6],
                layer.file.grid.crs,
                layer.roles,
                layer.nodata,
                layer.calibration,
            )
            for layer in (*self.layers, *self.heights)
        ]

    def layer_of(self, role: str) -> Layer:
        return next(layer for layer in self.layers if role in layer.bands)

    def dtype(self, roles: Sequence[str]) -> str:
        types = ["float32" if role == "dsm" and self.heights else self.layer_of(role).file.dtype for role in roles]
        return np.result_type(*types).name

    def require(self, roles: Sequence[str], purpose: str) -> None:
        missing = [role for role in roles if role not in self.roles]
        if not missing:
            return
        first = self.layers[0]
        if len(self.roles) == 1 and products.member(first.file.path):
            raise RssegError(f"{self.name} is one band, and {purpose} needs {','.join(roles)}. Name its folder.")
        if first.doubt and missing != ["dsm"]:
            lines = suggestions(len(first.bands)).replace("   (", ",alpha   (" if "alpha" in first.roles else "   (")
            raise RssegError(f"{self.name}: {first.doubt}. Say which is which:{lines}")
        fix = (
            "Pass the heights with --dsm."
            if missing == ["dsm"]
            else "If it does hold that, name its bands with --bands."
        )
        raise RssegError(
            f"{self.name} has no {', '.join(missing)}: {purpose} needs {','.join(roles)}, "
            f"and it has {','.join(self.roles)}. {fix}"
        )

    def source(self, roles: Sequence[str]) -> Aligned:
        return Aligned(
            partial(self.read, roles=roles), self.grid, len(roles), self.dtype(roles), self.name, smooth=True
        )

    def read(self, box: Box, roles: Sequence[str]) -> Pixels:
        """The stored values of a box inside the grid. Heights from a DSM file are in metres."""
        if len(self.layers) == 1 and not (self.heights and "dsm" in roles):
            return self.layers[0].read(box, roles)
        bands: dict[str, np.ndarray] = {}
        valid = lit = None
        for layer in self.layers:
            if wanted := [role for role in roles if role in layer.bands]:
                pixels = layer.source(wanted).onto(self.grid, box)
                bands.update(zip(wanted, pixels.values, strict=True))
                if layer.nodata == 0 and layer.file.dtype == "uint8":  # As in one file: 0 counts in all bands or none.
                    lit = pixels.mask if lit is None else lit | pixels.mask
                else:
                    valid = both(valid, pixels.valid)
        if self.heights and "dsm" in roles:
            pixels = self._heights(box)
            bands["dsm"], valid = pixels.values[0], both(valid, pixels.valid)
        return Pixels(np.stack([bands[role] for role in roles], dtype=self.dtype(roles)), both(valid, lit))

    def stack(self, box: Box, roles: Sequence[str]) -> Pixels:
        """Like `read`, but a gap in the heights is NaN in that band alone."""
        others = [role for role in roles if role != "dsm"]
        if not 0 < len(others) < len(roles):
            return self.read(box, roles)
        (values, valid), heights = self.read(box, others), self.read(box, ["dsm"])
        surface = np.where(heights.mask, heights.values[0], np.float32("nan"))
        return Pixels(np.insert(values.astype(self.dtype(roles)), list(roles).index("dsm"), surface, axis=0), valid)

    def _heights(self, box: Box) -> Pixels:
        found = nothing(1, box, "float32")
        for layer in self.heights:
            pixels = layer.source(["dsm"]).onto(self.grid, box)
            scale, offset = (layer.calibration or [(1.0, 0.0)])[0]
            np.copyto(found.values, pixels.values * np.float32(scale) + offset, where=pixels.mask & ~found.mask)
            found.mask[pixels.mask] = True
            if found.mask.all():
                break
        return found
