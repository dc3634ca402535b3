"""Small files to test with, and a way to run the command."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pyogrio.raw
import pytest
import rasterio
import shapely
from affine import Affine

ROOT = Path(__file__).parents[1]
EXAMPLE, REFERENCE = ROOT / "examples/maryland_2.tif", ROOT / "examples/maryland_2_reference.tif"
UTM = "EPSG:32631"
RGBN = ("red", "green", "blue", "nir")
COMMAND = [sys.executable, "-m", "rsseg_cli"]


def place(size=1.0, left=500_000.0, top=5_000_000.0):
    return Affine(size, 0, left, 0, -size, top)


PLACE = place()


def shifted(top, left):
    return place(1.0, PLACE.c + left, PLACE.f - top)


def save(path, values, transform=PLACE, crs=UTM, names=None, after=None, **profile):
    values = np.asarray(values)
    values = values[None] if values.ndim == 2 else values
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    driver = {".png": "PNG", ".jpg": "JPEG"}.get(Path(path).suffix, "GTiff")
    shape = dict(zip(("count", "height", "width"), values.shape, strict=True))
    placed = {"transform": transform, "crs": crs} if transform else {}
    with rasterio.open(path, "w", driver, dtype=values.dtype, **shape, **placed, **profile) as dataset:
        if names:
            dataset.descriptions = names
        if after:
            after(dataset)
        dataset.write(values)
    return Path(path)


def load(path):
    with rasterio.open(path) as dataset:
        values = dataset.read()
    return values[0] if len(values) == 1 else values


def header(path, name):
    with rasterio.open(path) as dataset:
        value = getattr(dataset, name)
        return value() if name in ("tags", "dataset_mask") else value


def photo(height=200, width=240, top=300, left=300):
    """Real red, green, blue and NIR pixels, none of them 0 or 255."""
    with rasterio.open(EXAMPLE) as dataset:
        return dataset.read(window=((top, top + height), (left, left + width))).clip(1, 254)


def blobs(height, width, codes=(1, 2, 3), seed=0, side=8):
    coarse = np.random.default_rng(seed).choice(codes, (height // side + 1, width // side + 1))
    return np.kron(coarse, np.ones((side, side), int))[:height, :width].astype(
        "uint8" if max(codes) < 256 else "uint16"
    )


def save_shapes(path, shapes, crs=UTM, **fields):
    columns = [
        np.array(v, object if any(isinstance(x, str) or x is None for x in v) else None) for v in fields.values()
    ]
    pyogrio.raw.write(str(path), shapely.to_wkb(shapes), columns, list(fields), geometry_type="Unknown", crs=crs)
    return Path(path)


def load_shapes(path):
    about, _, geometry, columns = pyogrio.raw.read(str(path), layer=0)
    return shapely.from_wkb(geometry), dict(zip(about["fields"], columns, strict=True))


def square(top, left, bottom, right):
    """A polygon round these pixels of PLACE."""
    return shapely.box(PLACE.c + left, PLACE.f - bottom, PLACE.c + right, PLACE.f - top)


def run(*arguments, **options):
    return subprocess.run([*COMMAND, *map(str, arguments)], capture_output=True, text=True, **options)


def shared(name):
    """A real file or folder that may not be kept in this repository."""
    if not os.environ.get("RSSEG_TEST_DATA"):
        pytest.skip("RSSEG_TEST_DATA is not set")
    return Path(os.environ["RSSEG_TEST_DATA"], name)


def leftovers(folder="."):
    return [path for path in Path(folder).rglob(".*") if path.name != ".hypothesis"]
