"""The papers' recipes, on small stand-ins with the archives' names, colours and faults."""

import json
from fnmatch import fnmatch
from pathlib import Path

import numpy as np
import pytest
from support import blobs, place, save

from rsseg_cli import info, train
from rsseg_cli.labels.table import load_table
from rsseg_cli.training.recipe import BUILT_IN, load_recipe


def painted(table, seed):
    colours = np.array(
        [category.rgb for category in load_table(table).legend] + [(0, 0, 0)] * (table == "gid"), "uint8"
    )
    truth = blobs(96, 96, tuple(range(len(colours))), seed, 16)
    spectra = np.random.default_rng(0).integers(20, 235, (len(colours), 4)).astype("uint8")
    return spectra[truth].transpose(2, 0, 1), colours[truth].transpose(2, 0, 1)


def vaihingen():
    root = "ISPRS_semantic_labeling_Vaihingen"
    for area in (1, 3, 30, 2, 38):
        image, colours = painted("isprs", area)
        name, grid = f"top_mosaic_09cm_area{area}.tif", place(0.09, 496_000 + 100 * area, 5_420_000)
        save(f"data/{root}/top/{name}", image[:3], grid, None)
        save(f"data/{root}/dsm/dsm_09cm_matching_area{area}.tif", image[3] / np.float32(20) + 250, grid, None)
        for folder in (f"{root}_ground_truth_COMPLETE", f"{root}/gts_for_participants"):
            save(f"data/{folder}/{name}", colours, None)
    save(f"data/{root}_ground_truth_eroded_COMPLETE/top_mosaic_09cm_area9_noBoundary.tif", colours, None)


def potsdam():
    for row, column in [(2, 10), (4, 12), (6, 7), (7, 10), (2, 13), (3, 13)]:
        image, colours = painted("isprs", row + column)
        name, grid = f"top_potsdam_{row}_{column}", place(0.05, 366_000 + 4.8 * column, 5_808_000 - 4.8 * row)
        save(f"data/4_Ortho_RGBIR/{name}_RGBIR.tif", image, grid, "EPSG:32633")
        save(f"data/2_Ortho_RGB/{name}_RGB.tif", image[:3], grid, "EPSG:32633")
        faulty = {(4, 12): colours.clip(9, 246), (6, 7): colours.clip(0, [[[252]], [[255]], [[255]]]).astype("uint8")}
        save(f"data/5_Labels_all/{name}_label.tif", faulty.get((row, column), colours), None)
        save(f"data/5_Labels_all_noBoundary/{name}_label_noBoundary.tif", colours, None)


def gid():
    for number in (539, 542, 691, 690, 695):
        image, colours = painted("gid", number)
        root, name = "data/Large-scale Classification_5classes", f"GF2_PMS1__L1A0000564{number}-MSS1"
        save(f"{root}/image_NirRGB/{name}.tif", image, None, photometric="CMYK")
        save(f"{root}/image_RGB/{name}.tif", image[1:], None)
        save(f"{root}/label_5classes/{name}_label.tif", colours, None)


@pytest.mark.parametrize(
    ("recipe", "archive", "channels", "tta", "erode"),
    [
        ("cfenet-vaihingen", vaihingen, "nir red green", "multiscale", 3),
        ("cfenet-potsdam", potsdam, "red green blue", "multiscale", 3),
        ("haernet-vaihingen", vaihingen, "nir red green dsm gndvi", "none", 0),
        ("haernet-gid", gid, "nir ndwi gndvi red green blue", "none", 0),
    ],
)
def test_a_recipe_reads_its_archive_and_scores_the_test_scenes(make_model, recipe, archive, channels, tta, erode):
    archive()
    settings = {"steps": 80, "learning_rate": 0.1, "kernel": 3}
    card = info(
        train(
            "data",
            "data",
            "m.safetensors",
            recipe=recipe,
            model="convolution",
            init="random",
            window=32,
            settings=settings,
        )
    )
    assert [channel["name"] for channel in card["channels"]] == channels.split() and card["data"][0].endswith(
        "3 scenes"
    )
    result = json.loads(Path(f"m_test/{tta}/scores.json").read_text())
    assert (len(result["files"]), len(result["protocol"]["averaged"]), result["protocol"]["erode"]) == (2, 5, erode)
    assert result["oa"] > 0.6


def test_recipes_never_start_from_the_shipped_weights():
    assert {load_recipe(path.stem, {}, {})[0].init for path in BUILT_IN.glob("*.toml")} == {"imagenet", "random"}


def split(recipe, stems):
    (data,) = load_recipe(recipe, {}, {})[0].data
    parts = [
        {key for key, stem in stems.items() if any(fnmatch(stem, p) for p in patterns)}
        for patterns in (data.train, data.val, data.test)
    ]
    return parts[0] - parts[1], *parts[1:]


@pytest.mark.parametrize("recipe", ["cfenet-vaihingen", "haernet-vaihingen"])
def test_the_vaihingen_split_is_the_official_one(recipe):
    assert split(recipe, {n: f"top_mosaic_09cm_area{n}" for n in range(1, 39)}) == (
        {1, 3, 5, 7, 11, 13, 15, 17, 21, 23, 26, 28, 32, 34, 37},
        {30},
        {2, 4, 6, 8, 10, 12, 14, 16, 20, 22, 24, 27, 29, 31, 33, 35, 38},
    )


def test_the_potsdam_split_is_the_official_one():
    columns = {2: (10, 14), 3: (10, 14), 4: (10, 15), 5: (10, 15), 6: (7, 15), 7: (7, 13)}
    tiles = {
        (r, c): f"top_potsdam_{r}_{c}_RGBIR" for r, (first, last) in columns.items() for c in range(first, last + 1)
    }
    training, validation, test = split("cfenet-potsdam", tiles)
    assert (len(training), validation, len(test)) == (22, {(2, 10)}, 14)
    assert tiles.keys() - training - validation - test == {(7, 10)}
