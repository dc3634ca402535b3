"""The classes of a map or a model."""

import colorsys
import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass

MAX_CLASSES = 250
MAX_CODE = 65535

_CUSTOMARY = {
    "water": "#2f74c0", "wetland": "#6fb7b2", "tree": "#1f6b3a", "forest": "#2e7d52", "shrub": "#7d9a4e",
    "vegetation": "#5fae58", "low vegetation": "#9fcf6b", "grass": "#b0d97a", "grassland": "#c2dd82",
    "crop": "#e6cf5c", "cropland": "#dcbf4a", "bare ground": "#d9b98c", "barren": "#c9a878", "soil": "#a9825a",
    "building": "#d1495b", "built": "#c23b4e", "urban": "#e0707d", "impervious": "#8d8d92", "road": "#55555c",
}  # fmt: skip


@dataclass(frozen=True)
class Category:
    """One class: its code in maps, its name, and its colour as `#rrggbb`."""

    code: int
    name: str
    colour: str

    @property
    def named(self) -> bool:
        """A class without a name goes by its code or its colour."""
        return self.name not in (str(self.code), self.colour)

    @property
    def rgb(self) -> tuple[int, int, int]:
        red, green, blue = bytes.fromhex(self.colour[1:])
        return red, green, blue


Legend = tuple[Category, ...]


def default_colour(position: int, name: str = "") -> str:
    """The colour that readers of maps expect of this name, or else one far in hue from this position's neighbours."""
    customary = _CUSTOMARY.get(key := name_key(name)) or _CUSTOMARY.get(key.removesuffix("s"))
    rgb = colorsys.hsv_to_rgb(position * 0.381966 % 1, 0.65, (0.9, 0.7)[position % 2])
    return customary or hex_colour(*(round(255 * part) for part in rgb))


def hex_colour(red: int, green: int, blue: int) -> str:
    return f"#{red:02x}{green:02x}{blue:02x}"


def name_key(name: str) -> str:
    """What two spellings of one class name have in common: `Low_Vegetation` and `low vegetation`."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().replace("_", " ").split())


def map_type(codes: Iterable[int]) -> tuple[str, int]:
    """The data type and nodata value of a map that holds these codes."""
    return ("uint8", 255) if max(codes, default=0) < 255 else ("uint16", 65535)
