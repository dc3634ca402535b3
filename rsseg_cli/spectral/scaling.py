"""How a band's stored values become reflectance, and the brightness of an 8-bit picture."""

from typing import Literal, NamedTuple

# What a set of bands holds: an 8-bit picture, reflectance by its metadata, or deeper counts with no known unit.
Units = Literal["picture", "reflectance", "counts"]


class Scaling(NamedTuple):
    """physical = stored × scale + offset;  picture = physical × gain + bias, where 0..1 stands for 0..255."""

    scale: float = 1.0
    offset: float = 0.0
    gain: float = 1.0
    bias: float = 0.0
    full: float = 1.0  # where the unit is unknown, the count that a physical 1 stands for
