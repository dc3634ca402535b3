"""Test-time augmentation: the mean of the logits over several views of a window. NumPy or torch."""

from collections.abc import Callable

from array_api_compat import array_namespace

from rsseg_cli.raster.grid import Box
from rsseg_cli.raster.resample import resample
from rsseg_cli.spectral.table import Array

_FLIPS = ((), (2,), (3,), (2, 3))
# Each view is a scale, the axes to flip, and whether to transpose.
VIEWS: dict[str, list[tuple[float, tuple[int, ...], bool]]] = {
    "none": [(1, (), False)],
    "flip": [(1, axes, False) for axes in _FLIPS],
    "d4": [(1, axes, turned) for turned in (False, True) for axes in _FLIPS],
    "multiscale": [(scale, axes, False) for scale in (0.5, 0.75, 1, 1.25, 1.5) for axes in _FLIPS],
}


def averaged(forward: Callable[[Array], Array], x: Array, tta: str, multiple: int, stride: int) -> Array:
    xp = array_namespace(x)
    height, width = x.shape[2:]
    total = None
    for scale, axes, turned in VIEWS[tta]:
        view = _resized(x, *(max(1, round(side * scale / multiple)) * multiple for side in (height, width)))
        view = xp.flip(view, axis=axes) if axes else view
        logits = forward(view.mT).mT if turned else forward(view)
        logits = _resized(xp.flip(logits, axis=axes) if axes else logits, height // stride, width // stride)
        total = logits if total is None else total + logits
    assert total is not None
    return total if tta == "none" else total / len(VIEWS[tta])


def _resized(x: Array, height: int, width: int) -> Array:
    if tuple(x.shape[2:]) == (height, width):
        return x
    return resample(x, Box(0, 0, *x.shape[2:]), Box(0, 0, height, width), (height / x.shape[2], width / x.shape[3]))
