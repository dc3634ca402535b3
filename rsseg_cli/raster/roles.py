"""What each band of a file is. A role is a lower-case name such as `red`; `alpha` is a mask, and None is skipped."""

import re
from collections.abc import Callable

import numpy as np

from rsseg_cli.errors import RssegError, UsageError
from rsseg_cli.raster.file import RasterFile
from rsseg_cli.spectral.table import INDICES, RGB

Roles = tuple[str | None, ...]
Sample = Callable[[bool], np.ndarray]  # bands × pixels of a file; True asks for a denser one

GUESS = "bands taken as"
INFRARED = "its bands have no names and it looks colour-infrared, with vegetation in red"
SENTINEL2 = {
    "01": "coastal", "02": "blue", "03": "green", "04": "red", "05": "rededge1", "06": "rededge2", "07": "rededge3",
    "08": "nir", "8a": "nir08", "09": "vapour", "10": "cirrus", "11": "swir1", "12": "swir2",
}  # fmt: skip
_SYNONYMS: dict[str, list[str]] = {
    "red": ["r"],
    "green": ["g"],
    "blue": ["b"],
    "nir": ["n", "ir", "nir1", "nearir", "infrared", "nearinfrared", "nearinfrared1"],
    "nir2": ["nearir2", "nearinfrared2"],
    "pan": ["panchromatic"],
    "coastal": ["coastalblue", "coastalaerosol"],
    "swir1": ["swir16"],
    "swir2": ["swir22"],
    "dsm": ["height", "ndsm", "elevation"],
    "alpha": ["a", "mask"],
} | {
    role: []
    for role in ("yellow", "rededge", "greeni", "rededge1", "rededge2", "rededge3", "nir08", "vapour", "cirrus")
}
_KNOWN = {word: role for role, words in _SYNONYMS.items() for word in (role, *words)} | {name: name for name in INDICES}


def recognise(text: str | None, *, sentinel: bool = False) -> str | None:
    """The role that a description names: `Red`, `Near-Infrared`, `Band 4 - NIR (842 nm)`, or Sentinel-2's `B08`."""
    text = (text or "").lower()
    if sentinel and (number := re.match(r"b(8a|\d\d?)(?![a-z0-9])", text)):
        return SENTINEL2.get(number[1].zfill(2))
    plain = re.sub(
        r"\bband[ _]*\d*|\b(sr_)?b\d+|[\d.]+(\s*-\s*[\d.]+)?\s*(nm|um|µm)\b|\b(channel|reflectance)\b", "", text
    )
    candidates = [text, plain, re.sub(r"\(.*\)", "", plain)]
    return next((_KNOWN[word] for part in candidates if (word := re.sub(r"[^a-z0-9]", "", part)) in _KNOWN), None)


def parse(bands: str, count: int, name: str) -> Roles:
    """The value of --bands."""
    words = re.split(r"\s*[,;]\s*|\s+", bands.strip().lower())
    if len(words) != count:
        raise RssegError(
            f"{name} has {count} bands, but --bands names {len(words)}. Give one role a band; - skips one."
        )
    roles = tuple(None if word == "-" else recognise(word, sentinel=_is_sentinel(words)) or word for word in words)
    named = [role for role in roles if role]
    if not all(re.fullmatch(r"[a-z][a-z0-9_]*", role) for role in named) or len(set(named)) < len(named):
        raise UsageError(f"--bands {bands} must name each band once, by a word such as red, green, blue or nir.")
    if not set(named) - {"alpha"}:
        raise UsageError(f"--bands {bands} leaves no band to read.")
    return roles


def _is_sentinel(words: list[str]) -> bool:
    """B04 and B8A are Sentinel-2's own spellings. B4 alone is red on one satellite and NIR on another."""
    return any(re.match(r"b(0[1-9]|8a)(?![a-z0-9])", word.lower()) for word in words) and not any(
        re.match(r"b(1[3-9]|[2-9]\d)", word.lower()) for word in words
    )


def numbered(count: int) -> Roles:
    return tuple(f"band{number}" for number in range(1, count + 1))


def detect(file: RasterFile, sample: Sample) -> tuple[Roles, str | None, str | None]:
    """The roles, what was assumed to find them, and why colour roles could not be given.

    Bands whose roles are unknown are called band1, band2 and so on.
    """
    descriptions = [text or "" for text in file.descriptions]
    described = [recognise(text, sentinel=_is_sentinel(descriptions)) for text in descriptions]
    tagged = [recognise(tag) for tag in file.colour_tags]
    roles = list(numbered(file.count))
    if file.count > 1 and described[-1] is None and not descriptions[-1] and _last_is_mask(file, tagged, sample):
        described[-1] = roles[-1] = "alpha"
    count = file.count - (described[-1] == "alpha")
    if any(described[:count]):
        found = [role or fallback for role, fallback in zip(described, roles, strict=True)]
        if len(set(found)) == len(found):
            return tuple(found), None, None
        return tuple(roles), None, "its band descriptions name one role twice"
    if count < 3:
        return tuple(roles), None, None

    if "RSSEG_KIND" in file.tags:  # A tile is too small to judge what its scene left open.
        return tuple(roles), None, "its bands had no names when rsseg wrote it"
    tags = [role if role != "alpha" else None for role in tagged[:count]]
    if all(tags.count(role) == 1 for role in RGB) and (tuple(tags[:3]) != RGB or "nir" in tags):  # Deliberate tags.
        spare = ["nir"] if count == 4 and "nir" not in tags else []
        roles[:count] = [tag or (spare.pop() if spare else role) for tag, role in zip(tags, roles, strict=False)]
        return tuple(roles), None, None
    if count > 4 or (count == 4 and file.dtype != "uint8"):
        return tuple(roles), None, f"its {count} {file.dtype} bands have no names, and sensors differ in their order"
    if _is_colour_infrared(sample):
        return tuple(roles), None, INFRARED
    roles[:count] = (*RGB, "nir")[:count]
    return tuple(roles), f"{GUESS} {','.join(map(str, roles))}", None


def _last_is_mask(file: RasterFile, tagged: list[str | None], sample: Sample) -> bool:
    """A true alpha is opaque nearly everywhere that it is not clear. NIR under an alpha tag varies like any band."""
    if tagged[-1] != "alpha" and (file.count, file.dtype) != (4, "uint8"):
        return False
    if file.count != 4:
        return file.count == 2 or _opaque(sample(False)[-1]) or not sample(False)[-1].any()
    return _opaque(sample(False)[-1]) or (tagged[-1] == "alpha" and not sample(False).any())


def _opaque(band: np.ndarray) -> bool:
    shown = band[band > 0]
    return bool(shown.size) and shown.max() in (255, 65535) and bool((shown == shown.max()).mean() > 0.6)


def _is_colour_infrared(sample: Sample) -> bool:
    """Visible bands follow one another closely, and NIR does not. Water hides that, so parts are judged too."""
    quick = sample(False)[:3]
    if _shows_infrared(quick) or sum(_apartness(part) > 12 for part in np.array_split(quick, 16, axis=1)) >= 3:
        return True
    return _apartness(quick) > 4 and _shows_infrared(sample(True)[:3])


def _apartness(pixels: np.ndarray) -> float:
    """How many times further the first band is from the second than that is from the third; 0 if it is close."""
    lit = pixels[:, pixels.any(0)].astype(np.float32)
    if lit.shape[1] < 256 or not lit.std(1).all():
        return 0
    upper, lower = 1 - np.diagonal(np.corrcoef(lit), 1)
    return upper / max(lower, 1e-6) if upper > 0.08 else 0


def _shows_infrared(pixels: np.ndarray) -> bool:
    """Where NIR is high, plants make red low. Red roofs and soil set the first band apart too, but not so."""
    apart, lit = _apartness(pixels), pixels[:, pixels.any(0)].astype(np.float32)
    if lit.shape[1] < 256:
        return False
    first, second, third = lit
    floor = 0.1 * np.abs(lit).mean()
    with np.errstate(all="ignore"):
        upper, lower = (first - second) / (first + second + floor), (second - third) / (second + third + floor)
        opposed = np.corrcoef(upper, lower)[0, 1] < (0.2 if apart > 10 else 0)
    magenta = ((first > 1.25 * third) & (third > 1.05 * second)).mean()
    return bool((apart > 4 and opposed and upper.std() > max(0.05, 1.9 * lower.std())) or magenta > 0.3)


def suggestions(count: int) -> str:
    """The --bands lines that would settle the usual files with this many bands."""
    usual = {
        3: {"red,green,blue": "true colour", "nir,red,green": "colour-infrared"},
        4: {
            "red,green,blue,nir": "NAIP and most aerial cameras",
            "blue,green,red,nir": "PlanetScope, WorldView, Pléiades",
            "nir,red,green,blue": "colour-infrared with blue",
        },
        5: {"blue,green,red,rededge,nir": "RapidEye", "blue,green,red,nir,rededge": "MicaSense"},
        6: {"blue,green,red,nir,swir1,swir2": "Landsat"},
        8: {
            "coastal,blue,green,yellow,red,rededge,nir,nir2": "WorldView",
            "coastal,blue,greeni,green,yellow,red,rededge,nir": "PlanetScope",
        },
    }
    lines = usual.get(count) or {",".join(["blue", "green", "red", "nir", *"-" * count][:count]): "for example"}
    return "".join(f"\n  --bands {line}   ({sensor})" for line, sensor in lines.items())
