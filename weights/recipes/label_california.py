"""Write weak labels for the Californian NAIP crops, from their tree points and from rules on their spectra.

    python weights/recipes/label_california.py DATA/california OUT/california

These are model-labelled: california.csv turns each code into the set of classes that it allows.
"""

import csv
import sys
from collections import defaultdict
from pathlib import Path

import numpy as np
import rasterio
from scipy import ndimage

TREE, LAWN, PLANT, LIFELESS, LAND, ANY = range(1, 7)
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
    codes[ndimage.binary_dilation((blue - red > 30) & (ndvi < -0.15))] = ANY  # swimming pools, or blue roofs
    if has_lake:
        codes[ndvi < 0] = ANY
    return codes


def main(source: Path, output: Path) -> None:
    trees = defaultdict(list)
    with (source / "trees.csv").open() as file:
        for row in csv.DictReader(file):
            trees[row["image"]].append((int(row["column"]), int(row["row"])))
    output.mkdir(parents=True, exist_ok=True)
    for path in sorted((source / "images").glob("*.tif")):
        with rasterio.open(path) as image:
            codes = label(image.read(), trees[path.name], path.stem in LAKES)
            grid = {"height": image.height, "width": image.width, "crs": image.crs, "transform": image.transform}
        with rasterio.open(output / path.name, "w", "GTiff", count=1, dtype="uint8", compress="deflate", **grid) as out:
            out.write(codes, 1)


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]))
