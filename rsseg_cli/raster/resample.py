"""Changing resolution. Each output pixel depends on its position alone, never on the box that it was asked in."""

import math
from collections.abc import Callable, Sequence
from functools import lru_cache

import numpy as np
from array_api_compat import array_namespace, device

from rsseg_cli.raster.align import Pixels, nothing
from rsseg_cli.raster.canvas import Canvas
from rsseg_cli.raster.grid import Box
from rsseg_cli.spectral.table import Array

Zoom = tuple[float, float]  # output pixels per input pixel, down and across

GROUND_RADIUS = 30.0  # metres; anything narrower than twice this stands on the ground
_RUN = 32  # output pixels per matrix product; the matrices are banded, so longer ones multiply mostly zeros
_CHUNK = 2**18  # input pixels resampled at a time, so that they stay in the processor's cache
_READ = 2**23


def zoom_for(pixel_size: tuple[float, float] | None, resolution: float | None) -> Zoom:
    """What brings pixels to this many metres. A few percent are not worth the blur of resampling."""
    if not (pixel_size and resolution):
        return 1, 1
    down, across = (1 if abs(size / resolution - 1) < 0.05 else round(size / resolution, 4) for size in pixel_size)
    return down, across


def reach(box: Box, zoom: Zoom, limit: Box) -> Box:
    """The input pixels, inside `limit`, that a box of the output draws on."""
    top, bottom = _reach(box.top, box.bottom, zoom[0], limit.top, limit.bottom)
    left, right = _reach(box.left, box.right, zoom[1], limit.left, limit.right)
    return Box(top, left, bottom, right)


def _reach(start: int, stop: int, zoom: float, low: int, high: int) -> tuple[int, int]:
    radius = max(1, 1 / zoom)
    first, last = math.floor((start + 0.5) / zoom - radius + 0.5), math.ceil((stop - 0.5) / zoom + radius - 0.5)
    first = min(max(first, low), high - 1)
    return first, max(min(last, high), first + 1)


@lru_cache(maxsize=4096)
def _weights(start: int, stop: int, zoom: float, low: int, high: int) -> tuple[slice, np.ndarray]:
    """A triangle filter: bilinear when enlarging, and wide enough not to alias when reducing."""
    first, last = _reach(start, stop, zoom, low, high)
    centres = np.clip((np.arange(start, stop) + 0.5) / zoom - 0.5, low, high - 1)
    weights = np.maximum(0, 1 - np.abs(np.arange(first, last) - centres[:, None]) * min(1, zoom))
    return slice(first - low, last - low), (weights / weights.sum(1, keepdims=True)).astype(np.float32)


def resample(values: Array, source: Box, box: Box, zoom: Zoom) -> Array:
    """From ...×H×W floats that hold `source` to the output's `box`. NumPy or torch."""
    xp = array_namespace(values)
    run = _RUN if isinstance(values, np.ndarray) else 16 * _RUN  # A GPU would rather multiply zeros than be called.

    def runs(start: int, stop: int, axis: int, low: int, high: int) -> list[tuple[slice, Array]]:
        length = math.ceil(run * max(1, zoom[axis] / 2))
        found = [_weights(at, min(at + length, stop), zoom[axis], low, high) for at in range(start, stop, length)]
        return [(span, xp.asarray(weights, device=device(values))) for span, weights in found]

    def down(x: Array) -> Array:
        return _joined([w @ x[..., span, :] for span, w in runs(box.top, box.bottom, 0, source.top, source.bottom)], -2)

    def across(x: Array) -> Array:
        flat = xp.reshape(x, (-1, x.shape[-1]))
        parts = [flat[:, span] @ w.T for span, w in runs(box.left, box.right, 1, source.left, source.right)]
        return xp.reshape(_joined(parts, -1), (*x.shape[:-1], -1))

    return across(down(values)) if zoom[0] < 1 else down(across(values))  # `across` is the slower: give it less.


def _joined(parts: list[Array], axis: int) -> Array:
    return parts[0] if len(parts) == 1 else array_namespace(parts[0]).concat(parts, axis=axis)


def read_zoomed(canvas: Canvas, box: Box, zoom: Zoom, roles: Sequence[str]) -> Pixels:
    """A box of the canvas at the working resolution, with any heights measured from the local ground.

    Resampled values are float32, so that a scene's data type does not change its map.
    `valid` is None only if every pixel that went into the box was valid.
    """
    if "dsm" not in roles:
        return _zoomed(lambda part: canvas.read(part, roles), canvas.grid.box, box, zoom)
    from scipy import ndimage

    size = canvas.pixel_size or (1.0, 1.0)
    radius = [max(1, round(GROUND_RADIUS * z / metres)) for z, metres in zip(zoom, size, strict=True)]
    wide = box.grown(2 * max(radius)).overlap(canvas.grid.zoomed(zoom).box) or box
    surface = _zoomed(lambda part: canvas.read(part, ["dsm"]), canvas.grid.box, wide, zoom)
    heights = np.where(surface.mask, surface.values[0], np.float32("inf"))
    sides = [2 * r + 1 for r in radius]
    lowest = ndimage.minimum_filter(heights, sides, mode="nearest")
    ground = ndimage.maximum_filter(np.where(np.isfinite(lowest), lowest, -np.inf), sides, mode="nearest")
    above = np.where(surface.mask, heights - ground, 0)[box.within(wide)]  # A gap in the DSM counts as ground.
    others = [role for role in roles if role != "dsm"]
    if not others:
        return Pixels(above[None].astype(np.float32), surface.mask[box.within(wide)])
    values, valid = read_zoomed(canvas, box, zoom, others)
    return Pixels(np.insert(values.astype(np.float32), list(roles).index("dsm"), above, axis=0), valid)


def _zoomed(read: Callable[[Box], Pixels], limit: Box, box: Box, zoom: Zoom) -> Pixels:
    if zoom == (1, 1):
        return read(box)
    result, clean = None, True
    rows = max(_RUN, int(_READ * zoom[0] * zoom[1] / box.shape[1]) // _RUN * _RUN)
    columns = max(_RUN, int(_CHUNK * zoom[0] * zoom[1] / (2 * _RUN)) // _RUN * _RUN)
    for band in box.split(rows, box.shape[1]):
        held = reach(band, zoom, limit)
        values, valid = read(held)
        result, clean = result or nothing(len(values), box, "float32"), clean and valid is None
        for part in band.split(2 * _RUN, columns):
            source = reach(part, zoom, limit)
            stored, mask = values[:, *source.within(held)], None if valid is None else valid[source.within(held)]
            if mask is None or mask.all():
                mean, covered = resample(stored.astype(np.float32), source, part, zoom), np.True_
            elif mask.any():  # Invalid pixels are zero, so dividing by the valid share averages the valid ones.
                share = resample(mask.astype(np.float32), source, part, zoom)
                covered = share > 1e-4
                mean = resample(stored.astype(np.float32), source, part, zoom) * covered / np.maximum(share, 1e-4)
            else:
                continue
            result.values[:, *part.within(box)] = mean
            result.mask[part.within(box)] = covered
    assert result is not None
    return Pixels(result.values, None) if clean else result
