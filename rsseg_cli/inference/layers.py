"""From blended logits to what is written: classes, and any confidence, probabilities and edge maps."""

import io
import zipfile
from collections.abc import Callable, Mapping

import numpy as np
from array_api_compat import array_namespace

from rsseg_cli.inference.job import EDGE_MAPS, Job
from rsseg_cli.legend import map_type
from rsseg_cli.modelfile.card import Card
from rsseg_cli.raster.grid import Box
from rsseg_cli.raster.resample import resample
from rsseg_cli.raster.writer import Layout
from rsseg_cli.spectral.table import Array

Layers = dict[str, np.ndarray]  # by kind, bands × rows × columns, with nodata already in place

_BAND = 128  # rows finished at a time on a CPU, so that they stay in its cache


def band_names(card: Card, kind: str) -> list[str]:
    if kind == "edges":
        return [f"edges at stride {2**level}" for level in range(EDGE_MAPS)]
    return [category.name for category in card.classes] if kind == "probabilities" else [kind]


def layout(card: Card, kind: str, tags: Mapping[str, str]) -> Layout:
    if kind == "classes":
        return Layout.classes(card.classes, tags)
    return Layout(kind, "float32", band_names(card, kind), float("nan"), tags=tags)


def blank(job: Job, cell: Box) -> Layers:
    dtype, nodata = map_type(category.code for category in job.card.classes)
    extras = {
        kind: np.full((len(band_names(job.card, kind)), *cell.shape), np.nan, np.float16)
        for kind in job.settings.layers
    }
    return {"classes": np.full((1, *cell.shape), nodata, dtype)} | extras


def masked(layers: Layers, valid: np.ndarray) -> Layers:
    return {
        kind: np.where(valid, values, values.dtype.type(np.iinfo(values.dtype).max if kind == "classes" else np.nan))
        for kind, values in layers.items()
    }


def finished(
    job: Job, logits: Array, source: Box, cell: Box, valid: np.ndarray | None, fetch: Callable[[Array], np.ndarray]
) -> Layers:
    xp = array_namespace(logits)
    layers, classes = blank(job, cell), len(job.card.classes)
    codes = np.array([category.code for category in job.card.classes], layers["classes"].dtype)
    consecutive = bool((np.diff(codes.astype(int)) == 1).all())
    for band in cell.split(_BAND if isinstance(logits, np.ndarray) else cell.shape[0], cell.shape[1]):
        rows, near = band.within(cell)[0], job.logits_under(band)
        fine = resample(logits[:, *near.within(source)], near, band, job.enlargement)
        best = xp.max(fine[:classes], axis=0)
        winner = fetch(_first_equal(fine[:classes], best))
        layers["classes"][0, rows] = winner + codes[0] if consecutive else codes[winner]
        if {"confidence", "probabilities"} & set(layers):
            odds = xp.exp((fine[:classes] - best) / job.card.temperature)
            confidence = 1 / xp.sum(odds, axis=0, keepdims=True)
            if "confidence" in layers:
                layers["confidence"][:, rows] = fetch(confidence)
            if "probabilities" in layers:
                layers["probabilities"][:, rows] = fetch(odds * confidence)
        if "edges" in layers:
            layers["edges"][:, rows] = fetch(fine[classes:])
    return layers if valid is None else masked(layers, valid)


def _first_equal(planes: Array, best: Array) -> Array:
    """argmax over the first axis. NumPy's own walks that axis pixel by pixel, which is ten times slower."""
    xp = array_namespace(planes)
    behind = planes[0] < best
    position = xp.astype(behind, xp.uint8)
    for plane in planes[1:-1]:
        behind &= plane < best
        position += behind.view(xp.uint8)
    return position


def encode(layers: Layers) -> bytes:
    """As an .npz file, but compressed for speed."""
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        for kind, values in layers.items():
            with archive.open(f"{kind}.npy", "w") as file:
                np.save(file, values)
    return buffer.getvalue()


def decode(data: bytes) -> Layers:
    with np.load(io.BytesIO(data)) as archive:
        return dict(archive)
