"""The indices and the band combinations. They work alike on NumPy arrays and torch tensors."""

import inspect
from collections.abc import Callable, Iterable, Mapping
from functools import cache
from typing import Any

from array_api_compat import array_namespace

from rsseg_cli.errors import UsageError

Array = Any

# An index is a numerator and a denominator of reflectances. The parameters name the bands that it needs.
INDICES: dict[str, Callable[..., tuple[Array, Array | None]]] = {
    "ndvi": lambda nir, red: (nir - red, nir + red),
    "gndvi": lambda nir, green: (nir - green, nir + green),
    "dvi": lambda nir, red: (nir - red, None),
    "rvi": lambda nir, red: (nir, red),
    "ndwi": lambda green, nir: (green - nir, green + nir),  # McFeeters 1996
    "savi": lambda nir, red: (1.5 * (nir - red), nir + red + 0.5),
}

RGB = ("red", "green", "blue")
COMBINATIONS = {
    "3C": RGB,
    "4C": (*RGB, "nir"),
    "6C-1": ("nir", "ndwi", "ndvi", *RGB),
    "6C-2": ("nir", "ndwi", "gndvi", *RGB),
    "6C-3": ("nir", "ndwi", "dvi", *RGB),
    "6C-4": ("nir", "ndwi", "rvi", *RGB),
    "9C": ("nir", "ndwi", "ndvi", "gndvi", "dvi", "rvi", *RGB),
}


def combination(name: str, *, height: bool = False) -> tuple[str, ...]:
    """The channels of a combination. With `height`, the DSM takes NDWI's place."""
    if name.upper() not in COMBINATIONS:
        raise UsageError(f"There is no band combination {name!r}. Choose from {', '.join(COMBINATIONS)}.")
    channels = COMBINATIONS[name.upper()]
    if height and "ndwi" not in channels:
        return (*channels, "dsm")
    return tuple("dsm" if height and channel == "ndwi" else channel for channel in channels)


@cache
def ingredients(channel: str) -> tuple[str, ...]:
    return tuple(inspect.signature(INDICES[channel]).parameters) if channel in INDICES else (channel,)


def needed(channels: Iterable[str], present: Iterable[str] = ()) -> tuple[str, ...]:
    """The bands to read for these channels. An index that is `present` stands in where its own bands are not."""
    have = set(present)
    roles: list[str] = []
    for channel in channels:
        stored = channel in have and not have.issuperset(ingredients(channel))
        roles += [channel] if stored else ingredients(channel)
    return tuple(dict.fromkeys(roles))


def compute(channel: str, bands: Mapping[str, Array], undefined: float = float("nan")) -> Array:
    """A band or an index. Where its denominator is zero it is `undefined`."""
    if channel in bands:
        return bands[channel]
    numerator, denominator = INDICES[channel](*(bands[role] for role in ingredients(channel)))
    if denominator is None:
        return numerator
    xp = array_namespace(numerator)
    zero = xp.abs(denominator) < 1e-7  # Scaled bands that cancel leave a rounding error, not an exact zero.
    ratio = numerator / (denominator + zero)
    return xp.where(zero, undefined, ratio) if xp.any(zero) else ratio
