"""The classes of a map or a model."""

import colorsys
from collections.abc import Iterable
from dataclasses import dataclass


@dataclass(frozen=True)
class Category:
    """One class: its code in maps, its name, and its colour as `#rrggbb`."""

    code: int
    name: str
    colour: str

    @property
    def rgb(self) -> tuple[int, int, int]:
        red, green, blue = bytes.fromhex(self.colour[1:])
        return red, green, blue


Legend = tuple[Category, ...]


def default_colour(position: int) -> str:
    """A colour for the class at this position, far in hue from its neighbours."""
    rgb = colorsys.hsv_to_rgb(position * 0.381966 % 1, 0.65, (0.9, 0.7)[position % 2])
    return "#" + bytes(round(255 * part) for part in rgb).hex()


def map_type(codes: Iterable[int]) -> tuple[str, int]:
    """The data type and nodata value of a map that holds these codes."""
    return ("uint8", 255) if max(codes, default=0) < 255 else ("uint16", 65535)
