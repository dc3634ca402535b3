"""Pictures of imagery and maps."""

import json
import math
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from rsseg_cli.legend import Legend
from rsseg_cli.outputs import MARK
from rsseg_cli.products.source import Source
from rsseg_cli.raster.align import Pixels
from rsseg_cli.raster.grid import Box, Grid
from rsseg_cli.raster.scene import Scene
from rsseg_cli.spectral.table import RGB

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

SIDE = 2048  # A larger map is thinned to at most this.


def thinned(read: Callable[[Box], Pixels], box: Box, side: int) -> Pixels:
    """Every nth pixel, so that at most `side` remain along the longer side."""
    step = math.ceil(max(box.shape) / side)
    height, width = (step * max(1, size // step) for size in (512, 4096))
    result = None
    for part in box.split(height, width):
        piece = read(part._replace(bottom=part.bottom - (part.shape[0] - 1) % step)).part(
            (slice(None, None, step),) * 2
        )
        shape = [math.ceil(size / step) for size in box.shape]
        result = result or Pixels(np.zeros((len(piece.values), *shape), piece.values.dtype), np.zeros(shape, bool))
        where = (
            Box(0, 0, *piece.mask.shape).shifted((part.top - box.top) // step, (part.left - box.left) // step).slices
        )
        result.values[:, *where], result.mask[where] = piece.values, piece.mask
    assert result is not None
    return result


def as_picture(bands: np.ndarray, valid: np.ndarray | None = None) -> np.ndarray:
    """Up to three bands as rows × columns × RGBA. Anything deeper than 8 bits is stretched."""
    bands = bands if len(bands) == 3 else bands[[0, 0, 0]]
    valid = np.ones(bands.shape[1:], bool) if valid is None else valid
    if bands.dtype != np.uint8:
        dark, bright = np.percentile(bands[:, valid], (2, 98), axis=1)[..., None, None] if valid.any() else (0, 1)
        bands = (np.clip((np.where(valid, bands, 0) - dark) / np.maximum(bright - dark, 1e-9), 0, 1) * 255).astype(
            np.uint8
        )
    return np.dstack([*bands, valid * np.uint8(255)])


def scene_picture(scene: Scene, grid: Grid, box: Box, side: int) -> np.ndarray:
    """A scene as it looks on a box of a map's grid."""
    roles = next((shown for shown in (RGB, ("nir", "red", "green")) if set(shown) <= set(scene.roles)), scene.roles[:3])
    return as_picture(*thinned(lambda part: scene.source(roles).onto(grid, part), box, side))


def coloured(positions: np.ndarray, legend: Legend) -> np.ndarray:
    """Positions in the legend as RGBA. Any other number is clear."""
    colours = np.array([*((*category.rgb, 255) for category in legend), (255, 255, 255, 0)], np.uint8)
    return colours[np.where((positions >= 0) & (positions < len(legend)), positions, len(legend))]


def add_legend(figure: "Figure", legend: Legend) -> None:
    from matplotlib.patches import Patch

    handles = [Patch(facecolor=category.colour, edgecolor="0.4") for category in legend]
    names = [category.name for category in legend]
    box = figure.legend(handles, names, loc="outside right upper", frameon=False, ncols=math.ceil(len(legend) / 30))
    for text in box.get_texts():
        text.set_parse_math(False)


def draw_map(path: Path, source: Source, scene: Scene | None, opacity: float, mark: str) -> None:
    from matplotlib.figure import Figure

    grid, legend = source.grid, source.legend
    codes = thinned(source.read, grid.box, SIDE)
    positions = np.full(2**16, -1)
    positions[[category.code for category in legend]] = range(len(legend))
    size = source.pixel_size
    aspect = size[0] / size[1] if size else 1
    tall = grid.height * aspect / grid.width
    figure = Figure(figsize=(8 / max(1, tall) + 2.4, max(3, 8 * min(1, tall))), layout="constrained")
    axes = figure.add_subplot()
    layers = [(scene_picture(scene, grid, grid.box, SIDE), 1.0)] if scene else []
    layers.append((coloured(np.where(codes.mask, positions[codes.values[0]], -1), legend), opacity if scene else 1))
    for picture, alpha in layers:
        axes.imshow(
            picture, alpha=alpha, interpolation="nearest", extent=(0, grid.width, grid.height, 0), aspect=aspect
        )
    if grid.georeferenced and grid.transform.e > 0:
        axes.invert_yaxis()  # so that north is up
    axes.set_axis_off()
    add_legend(figure, legend)
    if size:
        _add_scale_bar(axes, grid.width, size[1])
    figure.savefig(
        path, format="png", dpi=160, metadata={"Comment": f"{MARK}={mark}", "Description": json.dumps(source.tags)}
    )


def _add_scale_bar(axes: "Axes", width: int, pixel: float) -> None:
    from mpl_toolkits.axes_grid1.anchored_artists import AnchoredSizeBar

    most = width * pixel / 4
    power = 10.0 ** math.floor(math.log10(most))
    metres = max(digit * power for digit in (1, 2, 5) if digit * power <= most * 1.0001)
    text = f"{metres / 1000:g} km" if metres >= 1000 else f"{metres:g} m"
    axes.add_artist(
        AnchoredSizeBar(axes.transData, metres / pixel, text, "lower left", pad=0.5, sep=4, size_vertical=width / 250)
    )
