"""Opening a raster so that a local file can neither reach the network nor run code."""

import os
import re
import warnings
from pathlib import Path
from xml.etree import ElementTree

import rasterio
from rasterio.env import set_gdal_config
from rasterio.errors import NotGeoreferencedWarning, RasterioError
from rasterio.io import DatasetReader

from rsseg_cli.errors import RssegError
from rsseg_cli.formats import VECTORS

MAX_SIDE = 4_000_000
MAX_PIXELS = 10**13
MAX_BANDS = 512
MAX_BLOCK_BYTES = 2**31
MAX_VRT_BYTES = 2**27

# Formats that begin with their own signature. GDAL picks the driver of a VRT's source itself, by content.
_SIGNED = ["GTiff", "JP2OpenJPEG", "PNG", "JPEG", "WEBP", "BMP", "HFA"]
_DRIVERS = [*_SIGNED, "NITF", "AAIGrid", "ENVI", "EHdr"]
_PLAIN_VRT = {"vrtsourcedrasterband", "vrtwarpeddataset", "vrtwarpedrasterband"}
_INDIRECT = {"dempath", "geoloctransformer", "rpctransformer", "verticalshiftgrids", "ooi", "pixelfunctioncode"}

warnings.filterwarnings("ignore", category=NotGeoreferencedWarning)
if "GDAL_CACHEMAX" not in os.environ:
    set_gdal_config("GDAL_CACHEMAX", 192 * 2**20)  # GDAL's own default grows with the machine's memory.


def is_url(path: str) -> bool:
    return bool(re.match(r"(https?|s3|gs)://", path))


def public(path: str) -> str:
    """A path as it may be shown and recorded: a URL loses its password and its query, which may hold a token."""
    return re.sub(r"//[^/@]*@", "//", path.split("?")[0]) if is_url(path) else path


def reason(error: BaseException) -> str:
    """GDAL's own account of a failure, which rasterio keeps as the innermost cause."""
    return reason(error.__cause__) if error.__cause__ else " ".join(str(error).split()).rstrip(".")


def settings(path: str) -> rasterio.Env:
    # Sidecars are looked up by name, not by listing a folder that may hold a million tiles.
    return rasterio.Env(
        GDAL_DISABLE_READDIR_ON_OPEN="EMPTY_DIR" if is_url(path) else "TRUE",
        GDAL_VRT_ENABLE_PYTHON="NO",
        GDAL_ERROR_ON_LIBJPEG_WARNING="TRUE",  # Otherwise a truncated JPEG reads as grey.
        GDAL_PNG_WHOLE_IMAGE_OPTIM="NO",  # That path reads a truncated PNG without complaint.
        GDAL_HTTP_MAX_RETRY=2,
        GDAL_HTTP_RETRY_DELAY=1,
    )


def open_raster(path: str, drivers: list[str] = _DRIVERS, inside: tuple[str, ...] = ()) -> DatasetReader:
    """Open a file or a URL. `inside` lists the VRTs that led here."""
    if not is_url(path):
        drivers = _vet(Path(path), drivers, inside)
    try:
        with settings(path):
            source = path if is_url(path) else str(Path(path).absolute())
            dataset = DatasetReader(source, driver=drivers)
            if dataset.tags(ns="IMAGE_STRUCTURE").get("SOURCE_COLOR_SPACE") == "CMYK" and dataset.driver == "GTiff":
                dataset = rasterio.open(f"GTIFF_RAW:{dataset.name}")  # GDAL would turn the four bands into RGBA.
            if dataset.tags(ns="OVERVIEWS"):
                raise RssegError(f"{path} keeps its overviews in another file, which rsseg does not follow.")
    except RasterioError as error:
        cause = reason(error).replace(path, public(path))
        fix = "" if is_url(path) else " It is damaged or truncated, or of another format; GeoTIFF is safest."
        raise RssegError(f"{public(path)} cannot be read as a raster: {cause}.{fix}") from error
    _check_size(dataset, public(path))
    return dataset


def _vet(path: Path, drivers: list[str], inside: tuple[str, ...]) -> list[str]:
    """Check a local file, and each file that GDAL will open on its behalf. Returns the drivers that may read it."""
    if not path.is_file():
        raise RssegError(f"{path} {'is not a file' if path.exists() else 'does not exist'}.")
    if path.suffix.lower() in VECTORS:
        raise RssegError(f"{path} is a vector file, but a raster is needed here. Check the order of the arguments.")
    with path.open("rb") as file:
        head = file.read(1024)
    if not head:
        raise RssegError(f"{path} is empty.")
    for suffix in (".ovr", ".OVR", ".msk", ".MSK"):
        if (sidecar := Path(f"{path}{suffix}")).exists():
            open_raster(str(sidecar), ["GTiff", "HFA"], inside).close()
    if b"<VRTDataset" not in head.split(b"\0")[0]:
        return drivers
    _vet_vrt(path, inside)
    return ["VRT"]


def _vet_vrt(path: Path, inside: tuple[str, ...]) -> None:
    if str(path.resolve()) in inside or len(inside) > 4 or path.stat().st_size > MAX_VRT_BYTES:
        raise RssegError(f"{path} is a VRT that is too large, too deeply nested, or includes itself.")
    for source in vrt_sources(path):
        open_raster(str(source), _SIGNED, (*inside, str(path.resolve()))).close()


def vrt_sources(path: Path) -> list[Path]:
    """The local files that a VRT draws on. Anything else in it that could fetch or compute is refused."""
    text = path.read_bytes()
    try:
        elements = list(ElementTree.fromstring(text).iter())
    except ElementTree.ParseError as error:
        raise RssegError(f"{path} is a damaged VRT: {error}.") from error
    refusal = f"{path} is a VRT that uses %s. rsseg reads only plain VRTs of local files; use gdal_translate first."
    if b"<!" in text.replace(b"<!--", b""):
        raise RssegError(refusal % "XML declarations")
    sources: dict[Path, None] = {}
    for element in elements:
        attributes = {key.lower(): value for key, value in element.attrib.items()}
        # GDAL reads a setting alike from an element and from an attribute, in any letter case.
        for key, value in [(element.tag.rpartition("}")[2].lower(), element.text or ""), *attributes.items()]:
            if key in _INDIRECT or (key == "subclass" and value.lower() not in _PLAIN_VRT):
                raise RssegError(refusal % (value.strip() if key == "subclass" else key))
            if key in ("sourcefilename", "sourcedataset"):
                if re.search(r"^\s|^[/\\]vsi|^[/\\]{2}|..:|<", value):
                    raise RssegError(refusal % public(value.strip()))
                relative = attributes.get("relativetovrt", "0").strip() != "0"
                sources[path.resolve().parent / value if relative else Path(value)] = None
    return list(sources)


def _check_size(dataset: DatasetReader, name: str) -> None:
    if not dataset.count or "complex" in dataset.dtypes[0]:
        raise RssegError(f"{name} holds no bands of real numbers.")
    rows, columns = dataset.block_shapes[0]
    for what, size, limit in [
        ("pixels on a side", max(dataset.shape), MAX_SIDE),
        ("pixels", dataset.height * dataset.width, MAX_PIXELS),
        ("bands", dataset.count, MAX_BANDS),
        ("bytes in one block", rows * columns * dataset.count * _bytes(dataset.dtypes[0]), MAX_BLOCK_BYTES),
    ]:
        if size > limit:
            raise RssegError(f"{name} has {size:,} {what}; the limit is {limit:,}. Cut it into smaller files.")


def _bytes(dtype: str) -> int:
    return int(re.sub(r"\D", "", dtype)) // 8
