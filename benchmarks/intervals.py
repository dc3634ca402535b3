"""How often the 95% intervals hold the true areas, over samples of a real map whose reference is known."""

import logging

import numpy as np
import pyogrio.raw
import rasterio
import shapely
from harness import EXAMPLES, fresh, heading, row

from rsseg_cli import evaluate, predict, sample

SAMPLES, COUNT = 300, 500
TABLE, REFERENCE = EXAMPLES / "four_classes.csv", EXAMPLES / "maryland_2_reference.tif"

logging.disable(logging.WARNING)
(mapped,) = predict(EXAMPLES / "maryland_2.tif", fresh("sampled.tif"), model="cfenet-lite")
truth = np.array([one["pixels"] for one in evaluate(mapped, REFERENCE, classes=TABLE)["classes"]], float)
with rasterio.open(REFERENCE) as reference:
    codes, transform = reference.read(1), reference.transform
covered = []
for seed in range(SAMPLES):
    about, _, points, (strata, hectares, _) = pyogrio.raw.read(
        sample(mapped, fresh("drawn.gpkg"), count=COUNT, seed=seed), 0
    )
    found = codes[rasterio.transform.rowcol(transform, *shapely.get_coordinates(shapely.from_wkb(points)).T)]
    pyogrio.raw.write(
        filled := fresh("filled.gpkg"),
        points,
        [strata, hectares, found],
        about["fields"],
        geometry_type="Point",
        crs=about["crs"],
    )
    areas = evaluate(mapped, filled, classes=TABLE)["area"]
    true = truth / truth.sum() * sum(area["hectares"] for area in areas)
    covered.append([abs(area["hectares"] - size) <= area["ci95"] for area, size in zip(areas, true, strict=True)])

heading("class", "share of the ground", f"intervals that hold it, of {SAMPLES}")
for area, share, coverage in zip(areas, truth / truth.sum(), np.mean(covered, 0), strict=True):
    row(area["name"], f"{share:.1%}", f"{coverage:.1%}")
