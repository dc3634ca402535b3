"""`indices`: band combinations and spectral indices as float rasters."""

import math
import re
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Unpack

import numpy as np

from rsseg_cli.errors import UsageError
from rsseg_cli.outputs import fingerprint, output_paths, protect
from rsseg_cli.raster import stretch
from rsseg_cli.raster.align import Pixels
from rsseg_cli.raster.canvas import adjoining
from rsseg_cli.raster.grid import Box
from rsseg_cli.raster.layer import Reading, ReadingOptions
from rsseg_cli.raster.scene import Scene
from rsseg_cli.raster.sources import Failures, Inputs, find_scenes
from rsseg_cli.raster.streaming import stream
from rsseg_cli.raster.writer import Layout
from rsseg_cli.spectral.prepare import physical
from rsseg_cli.spectral.scaling import Scaling
from rsseg_cli.spectral.table import INDICES, combination, compute, needed

_CACHED_PIXELS = 2**16  # computed at a time


def indices(
    scenes: Inputs,
    output: str | Path | None = None,
    *,
    combo: str | None = None,
    index: str | Sequence[str] = (),
    overwrite: bool = False,
    co: Mapping[str, str] | None = None,
    written: Callable[[Path], None] = lambda path: None,
    **imagery: Unpack[ReadingOptions],
) -> list[Path]:
    """Write a combination (6C-2 unless anything is named), followed by the indices named. Returns the files."""
    reading, failures = Reading(**imagery), Failures()
    named = re.findall(r"[^\s,;]+", (index if isinstance(index, str) else ",".join(index or ())).lower())
    if unknown := [name for name in named if name not in INDICES]:
        raise UsageError(f"There is no index called {unknown[0]!r}. Choose from {', '.join(INDICES)}.")
    combo = (combo or ("" if named else "6C-2")).upper()
    stacked = combination(combo, height=bool(reading.dsm)) if combo else ("dsm",) * bool(reading.dsm)
    channels = tuple(dict.fromkeys([*stacked, *named] if combo else [*named, *stacked]))
    found = find_scenes(scenes, reading, failures)
    label = "-".join(filter(None, [combo, *named]))
    paths = dict(zip(found, output_paths([scene.stem for scene in found], output, label), strict=False))
    protect([path for scene in found for path in scene.paths], paths.values())
    done = []
    for canvas in adjoining(found):
        for scene in canvas.scenes:
            with failures:
                roles = needed(channels, scene.roles)
                scene.require(roles, label)
                units, scaling = canvas.scaling
                kept = {name: scaling.get(name, Scaling())._replace(scale=1.0, offset=0.0) for name in channels}
                tags = stretch.record(units, kept) | {"RSSEG_SCENE": scene.stem}
                layout = Layout("indices", "float32", channels, math.nan, tags=tags)
                mark = fingerprint(scene.identity, channels, scaling, co or {})
                read = partial(_computed, scene, roles, scaling, channels)
                done.append(stream(paths[scene], scene.grid, layout, read, mark, co, overwrite))
                written(done[-1])
    failures.check(done)
    return done


def _computed(
    scene: Scene, roles: Sequence[str], scaling: Mapping[str, Scaling], channels: Sequence[str], box: Box
) -> Pixels:
    stored, valid = scene.stack(box, roles)
    result = np.empty((len(channels), *box.shape), np.float32)
    step = max(1, _CACHED_PIXELS // box.shape[1])
    with np.errstate(all="ignore"):  # Nodata may be any number.
        for rows in (slice(top, top + step) for top in range(0, box.shape[0], step)):
            bands = physical(stored[:, rows], roles, scaling)
            for plane, name in zip(result, channels, strict=True):
                plane[rows] = compute(name, bands)
    return Pixels(result, valid)
