"""From stored values to a network's input: the one preprocessing, for training and prediction, NumPy and torch."""

from collections.abc import Mapping, Sequence
from typing import Protocol

from array_api_compat import array_namespace

from rsseg_cli.spectral.scaling import Scaling, Units
from rsseg_cli.spectral.table import INDICES, Array, compute, ingredients

_LIMIT = 10  # RVI and indices of negative reflectance have no bound of their own.


class Standardised(Protocol):
    @property
    def name(self) -> str: ...
    @property
    def mean(self) -> float: ...
    @property
    def std(self) -> float: ...


def for_model(scaling: Mapping[str, Scaling], units: Units) -> dict[str, Scaling]:
    """A scene's scaling, as a model trained on these units needs it."""
    if units == "counts":
        return {role: Scaling(band.scale * band.full, band.offset) for role, band in scaling.items()}
    return {role: band if units == "picture" else Scaling(*band[:2]) for role, band in scaling.items()}


def physical(stored: Array, roles: Sequence[str], scaling: Mapping[str, Scaling]) -> dict[str, Array]:
    """Split ...×bands×H×W by role, as float32."""
    xp = array_namespace(stored)
    bands = {}
    for position, role in enumerate(roles):
        band = xp.astype(stored[..., position, :, :], xp.float32)
        band *= scaling[role].scale
        if scaling[role].offset:
            band += scaling[role].offset
        bands[role] = band
    return bands


def channel(name: str, bands: Mapping[str, Array], scaling: Mapping[str, Scaling]) -> Array | None:
    """One channel before it is standardised, or None if its bands are missing."""
    if name not in bands and not all(role in bands for role in ingredients(name)):
        return None
    value = compute(name, bands, undefined=0)
    xp = array_namespace(value)
    if name in INDICES:
        return value if name == "dvi" else xp.clip(xp.where(xp.isnan(value), 0, value), -_LIMIT, _LIMIT)
    if name in scaling and (scaling[name].gain, scaling[name].bias) != (1, 0):
        return xp.clip(value * scaling[name].gain + scaling[name].bias, 0, 1)
    return value


def network_input(
    bands: Mapping[str, Array], valid: Array | None, scaling: Mapping[str, Scaling], channels: Sequence[Standardised]
) -> Array:
    """...×channels×H×W. Invalid pixels and missing optional channels are 0, which is the training mean."""
    like = next(iter(bands.values()))
    xp = array_namespace(like)
    planes = []
    for wanted in channels:
        value = channel(wanted.name, bands, scaling)
        plane = xp.zeros_like(like) if value is None else value - wanted.mean
        plane *= 1 / wanted.std
        planes.append(plane if valid is None else xp.where(valid, plane, 0))
    return xp.stack(planes, axis=-3)
