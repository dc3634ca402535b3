"""Write weak labels for the Californian NAIP crops, from their tree points, from rules on their spectra and from discs.

    python weights/recipes/label_california.py DATA/california OUT/california

These are model-labelled: a vision-language model placed the discs of california_discs.csv, on 20 of the crops.
california.csv turns each code into the set of classes that it allows.
"""

import csv
import sys
from collections import defaultdict
from pathlib import Path

import numpy as np
import rasterio
from scipy import ndimage

TREE, LAWN, PLANT, LIFELESS, LAND, ANY, POOL, ROOF, PAVING = range(1, 10)
DISCS = {"building": ROOF, "impervious": PAVING, "low vegetation": LAWN, "water": POOL}
LAKES = {"chico_2018_91", "palm_springs_2018_75", "palm_springs_2020_52"}  # the crops that show open water


def label(image: np.ndarray, trees: list[tuple[int, int]], has_lake: bool) -> np.ndarray:
    red, green, blue, nir = ndimage.gaussian_filter(image.astype(float), (0, 0.7, 0.7))
    ndvi, lit = (nir - red) / (nir + red + 1), red + green + blue > 170
    roughness = ndimage.gaussian_filter(np.abs(nir - ndimage.gaussian_filter(nir, 3)), 3) / (nir + 1)
    bare = np.ones(ndvi.shape, bool)
    for column, row in trees:
        bare[min(row, len(bare) - 1), min(column, len(bare) - 1)] = False
    distance = ndimage.distance_transform_edt(bare) if trees else np.full(ndvi.shape, np.inf)
    codes = np.full(ndvi.shape, LAND, np.uint8)
    codes[(ndvi < -0.1) & lit] = LIFELESS
    codes[ndvi > 0.22] = PLANT
    codes[(ndvi > 0.22) & (roughness < 0.02) & (distance > 10)] = LAWN
    codes[(distance <= 1.5) | ((distance <= 3.5) & (ndvi > 0.15))] = TREE
    codes[ndimage.binary_dilation((blue - red > 30) & (ndvi < -0.15))] = ANY  # water, or blue roofs
    if has_lake:
        codes[ndvi < 0] = ANY
    pools = ndimage.binary_opening(
        (green - red > 26) & (blue - red > 30) & (ndvi < -0.2) & (green > 90), np.ones((2, 2))
    )
    codes[ndimage.binary_dilation(pools, iterations=2)] = ANY
    codes[pools] = POOL
    return codes


def stamp(codes: np.ndarray, disc: dict[str, str]) -> None:
    rows, columns = np.indices(codes.shape)
    inside = np.hypot(rows - int(disc["row"]), columns - int(disc["column"])) <= float(disc["radius"])
    codes[inside & (codes != TREE)] = DISCS[disc["class"]]


def by_image(path: Path) -> dict[str, list[dict[str, str]]]:
    rows = defaultdict(list)
    for row in csv.DictReader(path.read_text().splitlines()):
        rows[row["image"]].append(row)
    return rows


def main(source: Path, output: Path) -> None:
    trees, discs = by_image(source / "trees.csv"), by_image(Path(__file__).with_name("california_discs.csv"))
    output.mkdir(parents=True, exist_ok=True)
    for path in sorted((source / "images").glob("*.tif")):
        with rasterio.open(path) as image:
            points = [(int(tree["column"]), int(tree["row"])) for tree in trees[path.name]]
            codes = label(image.read(), points, path.stem in LAKES)
            for disc in discs[path.name]:
                stamp(codes, disc)
            grid = {"height": image.height, "width": image.width, "crs": image.crs, "transform": image.transform}
        with rasterio.open(output / path.name, "w", "GTiff", count=1, dtype="uint8", compress="deflate", **grid) as out:
            out.write(codes, 1)


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]))
