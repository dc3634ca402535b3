"""Public files in the forms that users really have. They are skipped without RSSEG_TEST_DATA."""

import numpy as np
import pytest
from support import header, load, load_shapes, save, shared

from rsseg_cli import RssegError, export, indices, info, mosaic, predict, tile, train
from rsseg_cli.raster.layer import Reading
from rsseg_cli.raster.sources import Failures, find_scenes

AERIAL = [
    "naip_nir_tagged_alpha.tif",
    "wv3_vegas",
    "aerial_pair/image.tif",
    "ortho_true_alpha.tif",
    "ortho_internal_mask.tif",
]
REFUSED = {
    "naip_rgbn.tif": "m pixels",
    "planetscope_bgrn.tif": "--bands blue,green,red,nir",
    "s2_l2a_N0400_B01_60m.jp2": "is one band",
    "s2_bands": "has no green, blue",
    "landsat_c2l2": "m pixels",
    "landsat7_6band.tif": "--bands blue,green,red,nir,swir1,swir2",
    "vhr_4band_float64.tif": "--bands blue,green,red,nir",
    "sn7/image.tif": "m pixels",
    "atlanta_pan/image.tif": "has no red",
    "gcp_only.tif": "has no red",
    "worldfile.png": "m pixels",
    "dsm_pleiades.tif": "has no red",
    "int16_nodata_m9999.tif": "has no red",
    "int16_scale_offset.tif": "has no red",
    "nlcd2011_palette.tif": "class map",
}


@pytest.mark.parametrize("name", AERIAL)
def test_aerial_files_are_mapped(name):
    facts = info(shared(f"rasters/{name}"))
    found = load(predict(shared(f"rasters/{name}"), model="cfenet-lite")[0])
    assert found.shape == (facts["height"], facts["width"]) and (found == 255).any() == name.startswith("ortho")


@pytest.mark.parametrize("name", REFUSED)
def test_other_files_are_refused_with_the_cause(name):
    with pytest.raises(RssegError, match=REFUSED[name]):
        predict(shared(f"rasters/{name}"), model="cfenet-lite")


@pytest.mark.parametrize("name", [name for name in (*AERIAL, *REFUSED) if "." in name])
def test_every_file_tiles_and_mosaics_back(name):
    tile(shared(f"rasters/{name}"), "tiles", size=200)
    assert np.array_equal(load(mosaic("tiles", "out.tif")), load(shared(f"rasters/{name}")), equal_nan=True)


def test_products_take_the_scaling_of_their_metadata():
    assert info(shared("rasters/s2_bands"))["scaling"]["red"]["offset"] == -0.1
    red, nir = (load(next(shared("rasters/landsat_c2l2").glob(f"*B{n}.TIF"))) for n in (4, 5))
    found = load(indices(shared("rasters/landsat_c2l2"), index="dvi")[0])
    assert np.allclose(
        found, np.where((red > 0) & (nir > 0), (nir * 1.0 - red) * 2.75e-5, np.nan), atol=1e-6, equal_nan=True
    )


def test_another_programs_class_map_keeps_its_codes_and_colours():
    source = shared("rasters/nlcd2011_palette.tif")
    assert np.array_equal(load(export(source, "out.tif")), load(source))
    assert set(load_shapes(export(source, "out.gpkg", min_area=9e3))[1]["class"]) <= {
        c["code"] for c in info(source)["classes"]
    }
    assert info("out.tif")["classes"] == info(source)["classes"]


def test_no_true_colour_file_is_refused_but_flair_in_colour_infrared_is():
    folders = ["flair/train", "flair/test", "california", "dubai", "japan-roads"]
    scenes = find_scenes([shared(f"data/{folder}/images") for folder in folders], Reading(), Failures())
    assert len(scenes) > 400 and [scene.name for scene in scenes if "red" not in scene.roles] == []
    for path in shared("data/flair/test/images").iterdir():
        assert "colour-infrared" in info(save("cir.tif", load(path)[[3, 0, 1]], header(path, "transform")))["ambiguous"]


@pytest.mark.parametrize(
    ("image", "labels"),
    [
        ("wv3_vegas", "wv3_vegas/labels.gpkg"),
        ("aerial_pair/image.tif", "aerial_pair/label.tif"),
        ("sn7/image.tif", "sn7/labels_4326.gpkg"),
        ("atlanta_pan/image.tif", "atlanta_pan/labels.geojson"),
    ],
)
def test_the_labelled_samples_train_and_predict(image, labels):
    image, labels = shared(f"rasters/{image}"), shared(f"rasters/{labels}")
    with pytest.raises(RssegError, match="--unlabelled background"):
        train(image, labels, "m.safetensors")
    model = train(image, labels, "m.safetensors", unlabelled="background", settings={"steps": 60, "batch": 8})
    assert set(np.unique(load(predict(image, model=model)[0]))) - {255} == {0, 1}
