"""The commands without a network against GDAL's tools, which must be on the PATH, and against scikit-learn."""

import sys

import numpy as np
import rasterio
from harness import EXAMPLES, ROOT, RSSEG, WORK, chosen, enlarged, fresh, heading, row, scene, timed

DEFLATE = ["COMPRESS=DEFLATE", "TILED=YES"]


def options(flag, *pairs):
    return [word for pair in (*DEFLATE, *pairs) for word in (flag, pair)]


def size(path):
    return sum(file.stat().st_size for file in (path.rglob("*.tif") if path.is_dir() else [path]))


def ours(side):
    source, labels = scene(side), enlarged(EXAMPLES / "maryland_1_reference.tif", side)
    other = WORK / f"shifted_{side}.tif"
    if not other.exists():  # a map with errors along every edge
        with rasterio.open(labels) as dataset, rasterio.open(other, "w", **dataset.profile) as out:
            out.write(np.roll(dataset.read(), 2, 2))
    return {
        "indices": (["indices", source, "--index", "ndvi", "-o"], "ndvi.tif"),
        "tile": (["tile", source, "-o"], "tiles"),
        "mosaic": (["mosaic", WORK / "tiles", "-o"], "mosaic.tif"),
        "export": (["export", labels, "-o"], "polygons.gpkg"),
        "evaluate": (["evaluate", other, labels], None),
    }


def peers():
    commands = ours(6000)
    source, labels, other = scene(6000), commands["export"][0][1], commands["evaluate"][0][1]
    ndvi = [
        "-A",
        source,
        "--A_band=4",
        "-B",
        source,
        "--B_band=1",
        "--calc=(A.astype(float32)-B)/(A.astype(float32)+B)",
    ]
    theirs = {
        "indices": lambda out: ["gdal_calc.py", *ndvi, "--type=Float32", *options("--co"), "--outfile", out],
        "tile": lambda out: (
            out.mkdir()
            or ["gdal_retile.py", "-ps", 512, 512, *options("-co", "PREDICTOR=2"), "-targetDir", out, source]
        ),
        "mosaic": lambda out: [
            "gdal_merge.py",
            *options("-co", "PREDICTOR=2"),
            "-o",
            out,
            *sorted(WORK.glob("tiles/*.tif")),
        ],
        "export": lambda out: ["gdal_polygonize.py", labels, "-f", "GPKG", out],
        "evaluate": lambda out: [sys.executable, ROOT / "benchmarks/peers/confusion.py", other, labels],
    }
    heading("6,000²", "rsseg", "peer", "times as fast", "size against the peer's")
    for name, (command, output) in commands.items():
        mine = min(timed(*RSSEG, *command, *([fresh(output)] if output else [])) for _ in range(2))
        other_run = min(timed(*theirs[name](fresh(f"peer_{output}"))) for _ in range(2))
        sizes = f"{size(WORK / output) / size(WORK / f'peer_{output}'):.2f}" if output else ""
        row(name, mine, other_run, f"{other_run.seconds / mine.seconds:.1f}", sizes)


def tenfold():
    heading("19,000²", "rsseg")
    for name, (command, output) in ours(19000).items():
        row(name, timed(*RSSEG, *command, *([fresh(output)] if output else [])))
    timed(*RSSEG, "tile", scene(6000), "--size", 60, "-o", fresh("tiles"))
    row("mosaic of 10,000 tiles of 60²", timed(*RSSEG, "mosaic", WORK / "tiles", "-o", fresh("mosaic.tif")))


if __name__ == "__main__":
    chosen({"peers": peers, "tenfold": tenfold})
