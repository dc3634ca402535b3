"""Deciding, once for a set of adjoining scenes, what their stored values mean."""

import json
from collections.abc import Sequence

import numpy as np

from rsseg_cli.raster.layer import patches
from rsseg_cli.raster.scene import Scene
from rsseg_cli.spectral.scaling import Scaling, Units
from rsseg_cli.spectral.table import INDICES, RGB

TAG = "RSSEG_SCALING"
_FULL_SCALES = (1, 255, 1023, 2047, 4095, 10000, 16383, 32767, 65535)
_TAILS = (2, 98)  # These percentiles of deep imagery land on the two values below, as in a typical orthophoto.
_SHADOW, _LIGHT = 35 / 255, 210 / 255
_SCENES_SAMPLED = 32


def decide(scenes: Sequence[Scene]) -> tuple[Units, dict[str, Scaling]]:
    """The units of scenes with the same bands, and each band's scaling."""
    first = scenes[0]
    scaling = {role: Scaling() for role in first.roles}
    optical = [role for role in first.roles if role != "dsm" and role not in INDICES]
    for layer in first.layers:
        for role, known in zip(layer.roles, layer.calibration or (), strict=False):
            if role in scaling and not (role == "dsm" and first.heights):
                scaling[role] = Scaling(*known)
    if recorded := _recorded(scenes):
        return recorded[0], scaling | {role: found for role, found in recorded[1].items() if role in optical}
    if not optical:
        return "reflectance", scaling
    calibrated = all(first.layer_of(role).calibration for role in optical)
    if first.dtype(optical) == "uint8" and not calibrated:
        return "picture", scaling | dict.fromkeys(optical, Scaling(1 / 255))

    stored = _sample(scenes, optical)
    units: Units = "reflectance"
    if not calibrated:
        bits = first.layers[0].file.bits
        full = 2**bits - 1 if bits and stored.dtype.kind != "f" else _full_scale(stored)
        units = "reflectance" if full == 1 else "counts"
        scaling |= dict.fromkeys(optical, Scaling(1 / full, full=full))
    if not stored.size:
        return units, scaling
    physical = {
        role: band * scaling[role].scale + scaling[role].offset
        for role, band in zip(optical, stored.astype(float), strict=True)
    }
    if _is_picture([physical[role] for role in RGB if role in physical] or list(physical.values())):
        return ("reflectance" if calibrated else "picture"), scaling
    for role, band in physical.items():
        dark, bright = np.percentile(band, _TAILS)
        gain = (_LIGHT - _SHADOW) / (bright - dark) if bright > dark else 1.0
        scaling[role] = scaling[role]._replace(gain=float(gain), bias=float(_SHADOW - gain * dark))
    return units, scaling


def record(units: Units, scaling: dict[str, Scaling]) -> dict[str, str]:
    """Tags that let a tile or an index stack be read later just as its scene was."""
    return {TAG: json.dumps({"units": units, "bands": scaling})}


def _recorded(scenes: Sequence[Scene]) -> tuple[Units, dict[str, Scaling]] | None:
    texts = {scene.layers[0].file.tags.get(TAG) for scene in scenes}
    if len(texts) > 1 or not (text := texts.pop()):
        return None
    try:
        found = json.loads(text)
        bands = {role: Scaling(*map(float, numbers)) for role, numbers in found["bands"].items()}
        units = found["units"]
    except (ValueError, TypeError, KeyError, AttributeError):
        return None
    # Other tools copy tags while they change the values or the bands, and the user may state a scale.
    layer = scenes[0].layers[0]
    same = layer.file.tags.get("RSSEG_DTYPE") == layer.file.dtype and set(layer.bands) <= set(bands)
    stated = [
        (bands[role][:2], known)
        for role, known in zip(layer.roles, layer.calibration or (), strict=False)
        if role in bands
    ]
    same = same and all(np.allclose(*pair, rtol=1e-9, atol=0) for pair in stated)
    return (units, bands) if same and units in ("picture", "reflectance", "counts") else None


def _sample(scenes: Sequence[Scene], roles: list[str]) -> np.ndarray:
    chosen = scenes[:: -(-len(scenes) // _SCENES_SAMPLED)]
    blocks = [scene.read(box, roles) for scene in chosen for box in patches(scene.grid.box)]
    step = max(1, sum(block.mask.size for block in blocks) // 2**18) | 1
    return np.concatenate([block.values[:, block.mask][:, ::step] for block in blocks], 1)


def _full_scale(stored: np.ndarray) -> float:
    """The smallest usual range that holds the values. Reflectance may pass 1 on clouds and glints."""
    top = float(np.percentile(stored, 99.99)) if stored.size else 1
    if stored.dtype.kind == "f" and top <= 2:
        return 1
    return next((full for full in _FULL_SCALES[1:] if top <= full * 1.03), top)


def _is_picture(visible: list[np.ndarray]) -> bool:
    """Whether deeper values are a finished picture all the same: 256 levels, or bright and colour-balanced."""
    medians = np.median(visible, axis=1)
    top = np.percentile(visible, 99.9)
    levels = np.unique(np.round(np.array(visible), 6))
    eight_bit = len(levels) <= 256 and np.abs(levels * 255 - np.rint(levels * 255)).max() < 0.3
    return bool(eight_bit or (medians.min() > 0.25 and medians.max() < 1.3 * medians.min() and 0.6 < top < 1.05))
