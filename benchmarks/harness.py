"""What the benchmarks share: timing whole processes, scenes of any size, and printing tables."""

import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np
import rasterio
from rasterio.windows import Window

ROOT = Path(__file__).resolve().parents[1]
EXAMPLES = ROOT / "examples"
WORK = Path(os.environ.get("RSSEG_BENCHMARKS") or Path(tempfile.gettempdir(), "rsseg-benchmarks"))
RSSEG = [sys.executable, "-m", "rsseg_cli"]

os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # Otherwise imports would be timed with their compilation.

# A process inherits its parent's peak memory, so a small one stands between.
_WATCH = """
import resource, subprocess, sys, time
began = time.perf_counter()
subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL)
print(time.perf_counter() - began, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1024)
"""


class Run(NamedTuple):
    seconds: float
    megabytes: float

    def __str__(self) -> str:
        return f"{self.seconds:.2f} s, {self.megabytes:,.0f} MB"


def data(name: str) -> Path:
    """Public data that is not kept in the repository; docs/benchmarks.md says how it is laid out."""
    return Path(os.environ.get("RSSEG_TEST_DATA") or sys.exit("Set RSSEG_TEST_DATA."), "data", name)


def peer(script: str) -> list[object]:
    return [
        os.environ.get("RSSEG_PEERS") or sys.exit("Set RSSEG_PEERS to the peers' Python."),
        ROOT / "benchmarks/peers" / script,
    ]


def fresh(name: str) -> Path:
    """A path in the work folder at which nothing lies."""
    path = WORK / name
    path.parent.mkdir(parents=True, exist_ok=True)
    shutil.rmtree(path) if path.is_dir() else path.unlink(missing_ok=True)
    return path


def timed(*command: object) -> Run:
    os.sync()
    done = subprocess.run([sys.executable, "-S", "-c", _WATCH, *map(str, command)], capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stderr)
    return Run(*map(float, done.stdout.split()))


def seconds(function, *arguments, **options) -> float:
    began = time.perf_counter()
    function(*arguments, **options)
    return time.perf_counter() - began


def enlarged(source: Path, height: int, width: int | None = None) -> Path:
    """Real pixels, mirrored out to size. The period is longer than a block, so it does not help compression."""
    path = WORK / f"{source.stem}_{height}{f'x{width}' if width else ''}.tif"
    width = width or height
    if not path.exists():
        with rasterio.open(source) as small:
            values, profile = small.read(), small.profile
        profile |= {"height": height, "width": width, "photometric": "MINISBLACK"}
        profile |= {"driver": "GTiff", "tiled": True, "blockxsize": 512, "blockysize": 512, "interleave": "pixel"}
        profile |= {"compress": "deflate", "zlevel": 1, "predictor": 1 + (len(values) > 1), "bigtiff": "IF_SAFER"}
        rows, columns = (
            np.pad(np.arange(n), (0, side), "symmetric")[:side]
            for n, side in zip(values.shape[1:], (height, width), strict=True)
        )
        with rasterio.open(draft := fresh("draft.tif"), "w", num_threads="ALL_CPUS", **profile) as large:
            for top in range(0, height, 512):
                band = values[:, rows[top : top + 512]].take(columns, 2)
                large.write(band, window=Window(0, top, width, band.shape[1]))
        draft.rename(path)
    return path


def scene(height: int, width: int | None = None) -> Path:
    return enlarged(EXAMPLES / "maryland_1.tif", height, width)


def row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def heading(*cells: str) -> None:
    print()
    row(*cells)
    row(*["---"] * len(cells))


def chosen(parts: dict) -> None:
    """Run the parts named on the command line, or all."""
    for name in sys.argv[1:] or parts:
        parts.get(name, lambda: sys.exit(f"The parts are {', '.join(parts)}."))()
