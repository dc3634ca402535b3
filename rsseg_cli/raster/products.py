"""Satellite products that keep one file per band, and the metadata files that give their scaling."""

import re
from pathlib import Path
from typing import NamedTuple

from rsseg_cli.errors import RssegError
from rsseg_cli.raster.opening import is_url, public
from rsseg_cli.raster.roles import SENTINEL2, recognise

_LANDSAT = re.compile(r"(L[COTE]0(\d)_L[12]\w+?)_(?:SR_)?B(\d)", re.I)
_SENTINEL = re.compile(r"(?:(.*)[_-])?B(0[1-9]|1[0-2]|8A)(?:_\d+m)?", re.I)
_SUFFIXED = re.compile(r"(?:(.*)[-_.])?(r|g|b|n|red|green|blue|nir)", re.I)
_EXTRAS = re.compile(
    r"L[COTE]0\d_L[12]\w+_(QA|ST|SR_QA|SR_ATMOS|SR_CLOUD|B1\d|[SV][AZ]A)\w*|T\d\d\w+_(AOT|SCL|TCI|WVP|PVI)\w*"
)
_OLI = dict(enumerate(["coastal", "blue", "green", "red", "nir", "swir1", "swir2", "pan", "cirrus"], 1))
_TM = dict(enumerate(["blue", "green", "red", "nir", "swir1", "thermal", "swir2", "pan"], 1))
_METADATA_BYTES = 2**23


class Member(NamedTuple):
    """What a file's name says: its product, its band's role, and the band's number in the product's metadata."""

    product: str
    role: str
    sensor: str = ""
    number: int = 0


def member(path: str) -> Member | None:
    file = Path(public(path))
    if found := _LANDSAT.fullmatch(file.stem):
        role = (_OLI if int(found[2]) >= 8 else _TM).get(int(found[3]))
        return Member(found[1], role, "landsat", int(found[3])) if role else None
    if found := _SENTINEL.fullmatch(file.stem):
        band = found[2].lower()
        return Member(found[1] or file.resolve().parent.name, SENTINEL2[band], "sentinel2", list(SENTINEL2).index(band))
    if found := _SUFFIXED.fullmatch(file.stem):
        return Member(found[1] or file.resolve().parent.name, recognise(found[2]) or "")
    return None


def is_extra(path: Path) -> bool:
    """Whether this is one of a product's quality, thermal or preview layers."""
    return bool(_EXTRAS.fullmatch(path.stem))


def calibration(path: str, band: Member) -> tuple[float, float, str] | None:
    """The scale and offset to reflectance from the product's metadata file, and that file's name."""
    if is_url(path) or not band.sensor:
        return None
    folders = list(Path(path).absolute().parents)
    if band.sensor == "landsat":
        candidates = [folders[0] / f"{band.product}_MTL.txt"]
    else:
        homes = [folders[0], *(folder for folder in folders if folder.suffix == ".SAFE")]
        candidates = [home / name for home in homes for name in ("MTD_MSIL2A.xml", "MTD_MSIL1C.xml")]
    metadata = next((candidate for candidate in candidates if candidate.is_file()), None)
    if not metadata:
        return None
    with metadata.open(encoding="utf-8", errors="replace") as file:
        text = file.read(_METADATA_BYTES)
    try:
        scale, offset = (landsat_scaling if band.sensor == "landsat" else sentinel_scaling)(text, band.number)
        if not 0 < scale < 1e9:
            raise ValueError(scale)
    except (ValueError, ZeroDivisionError) as error:
        raise RssegError(
            f"{metadata} gives no usable scaling for {Path(path).name}. Pass --scale and --offset."
        ) from error
    return scale, offset, metadata.name


def _number(pattern: str, text: str, default: str = "") -> float:
    found = re.search(pattern + r"\s*([-+\d.eE]{1,30})", text)
    value = float(found[1] if found else default)
    if not abs(value) < 1e9:
        raise ValueError(value)
    return value


def landsat_scaling(text: str, band: int) -> tuple[float, float]:
    text = text[max(0, text.find("LEVEL2_SURFACE_REFLECTANCE_PARAMETERS")) :]  # Level 1 repeats the keys.
    return _number(rf"REFLECTANCE_MULT_BAND_{band} =", text), _number(rf"REFLECTANCE_ADD_BAND_{band} =", text)


def sentinel_scaling(text: str, band: int) -> tuple[float, float]:
    quantification = _number(r"<(?:BOA_)?QUANTIFICATION_VALUE[^<>]*>", text)
    offset = _number(rf'<(?:BOA|RADIO)_ADD_OFFSET band_id="{band}">', text, "0")  # Older baselines have none.
    return 1 / quantification, offset / quantification
