"""One real scene in many forms gives one map, or a refusal that names the cause."""

import pickle
from concurrent.futures import ThreadPoolExecutor
from itertools import cycle
from pathlib import Path

import numpy as np
import pytest
import rasterio
from affine import Affine
from rasterio.control import GroundControlPoint
from rasterio.enums import ColorInterp
from rasterio.rpc import RPC
from support import PLACE, RGBN, UTM, header, load, photo, place, save, shifted

from rsseg_cli import RssegError, UsageError, indices, info, predict
from rsseg_cli.raster.file import RasterFile
from rsseg_cli.raster.roles import recognise

MODEL = "cfenet-lite"
PHOTO = photo(384, 416)
BGRN = PHOTO[[2, 1, 0, 3]]


def mapped(scene, **options):
    return load(predict(scene, "out.tif", model=MODEL, overwrite=True, **options)[0])


@pytest.fixture(scope="module")
def expected(tmp_path_factory):
    folder = tmp_path_factory.mktemp("plain")
    return load(predict(save(folder / "in.tif", PHOTO, names=RGBN), folder / "out.tif", model=MODEL)[0])


def tagged(*tags):
    return lambda dataset: setattr(dataset, "colorinterp", [ColorInterp[tag] for tag in tags])


def scaled(scale, offset):
    def describe(dataset):
        dataset.scales, dataset.offsets = [scale] * 4, [offset] * 4

    return describe


def one_file_per_band():
    for band, letter in zip(PHOTO, "RGBN", strict=True):
        save(f"product/scene-{letter}.tif", band)
    return "product"


FEET = 1200 / 3937
SAME_VALUES = {
    "unnamed, NIR tagged as alpha": lambda: save("in.tif", PHOTO),
    "described in another order": lambda: save("in.tif", BGRN, names=["Blue", "GREEN", "red", "Near-Infrared"]),
    "described as Sentinel-2": lambda: save("in.tif", BGRN, names=["B02", "B03", "B04", "B08"]),
    "tagged in another order": lambda: save(
        "in.tif", BGRN, photometric="MINISBLACK", after=tagged("blue", "green", "red", "undefined")
    ),
    "tagged as CMYK": lambda: save("in.tif", PHOTO, photometric="CMYK"),
    "tiled and interleaved by band": lambda: save("in.tif", PHOTO, tiled=True, interleave="band", compress="lzw"),
    "one file per band": one_file_per_band,
    "8 bits kept in 16": lambda: save("in.tif", PHOTO.astype("uint16"), names=RGBN),
    "floats to 255": lambda: save("in.tif", PHOTO.astype("float32"), names=RGBN),
    "rotated": lambda: save("in.tif", PHOTO, Affine(0.8, 0.6, 500_000, 0.6, -0.8, 5_000_000)),
    "south-up": lambda: save("in.tif", PHOTO, Affine(1, 0, 500_000, 0, 1, 5_000_000)),
}
RESCALED = {
    "floats to 1": lambda: save("in.tif", PHOTO / 255, names=RGBN),
    "11 bits": lambda: save("in.tif", np.rint(PHOTO / 255 * 2047).astype("uint16"), names=RGBN),
    "12 bits": lambda: save("in.tif", PHOTO.astype("uint16") * 16, names=RGBN),
    "12 bits, declared": lambda: save("in.tif", PHOTO.astype("uint16") * 16, names=RGBN, nbits=12),
    "16 bits": lambda: save("in.tif", PHOTO.astype("uint16") * 257, names=RGBN),
    "16 bits, shifted": lambda: save("in.tif", PHOTO.astype("uint16") << 8, names=RGBN),
    "times 10,000": lambda: save("in.tif", np.rint(PHOTO / 255 * 1e4).astype("uint16"), names=RGBN),
    "scale and offset": lambda: save(
        "in.tif", np.rint(PHOTO / 255 * 1e4 + 1000).astype("uint16"), names=RGBN, after=scaled(1e-4, -0.1)
    ),
    "feet": lambda: save("in.tif", PHOTO, place(1 / FEET, 1_000_000, 200_000), "EPSG:2263"),
    "Web Mercator": lambda: save("in.tif", PHOTO, place(1.9967, 0, 8_399_738), "EPSG:3857"),
    "degrees": lambda: save("in.tif", PHOTO, Affine(1 / 55_800, 0, 10, 0, -1 / 111_412, 60), "EPSG:4326"),
}


@pytest.mark.parametrize("form", SAME_VALUES)
def test_the_same_values_give_the_same_map(expected, form):
    assert np.array_equal(mapped(SAME_VALUES[form]()), expected)


@pytest.mark.parametrize("form", RESCALED)
def test_rescaled_values_give_nearly_the_same_map(expected, form):
    scene = RESCALED[form]()
    assert (mapped(scene) == expected).mean() >= 0.97
    assert header("out.tif", "transform") == header(scene, "transform")


def test_pixels_that_are_not_square_are_made_so(expected):
    found = mapped(save("in.tif", PHOTO.repeat(2, 2), Affine(0.5, 0, 500_000, 0, -1, 5_000_000)))
    assert (found[:, ::2] == expected).mean() >= 0.95


def test_bands_override_what_the_file_says(expected):
    scene = save("in.tif", PHOTO[[3, 0, 0, 2, 1]], names=["red", "a", "b", "c", "d"])
    assert np.array_equal(mapped(scene, bands="NIR, red,-,Blue,green"), expected)
    with pytest.raises(RssegError, match="5 bands, but --bands names 4"):
        mapped(scene, bands="red,green,blue,nir")
    with pytest.raises(UsageError, match="once"):
        mapped(scene, bands="red,red,blue,nir,-")


HOLE = np.ones(PHOTO.shape[1:], bool)
HOLE[:90, :120] = False


def holed(fill, dtype="uint8"):
    return np.where(HOLE, PHOTO, fill).astype(dtype)


def with_mask(internal):
    with rasterio.Env(GDAL_TIFF_INTERNAL_MASK=internal):
        return save(
            "in.tif", PHOTO, names=RGBN, photometric="MINISBLACK", after=lambda dataset: dataset.write_mask(HOLE)
        )


NODATA = {
    "0, undeclared": lambda: save("in.tif", holed(0)),
    "255": lambda: save("in.tif", holed(255), nodata=255),
    "-9999": lambda: save("in.tif", holed(np.int16(-9999), "int16"), names=RGBN, nodata=-9999),
    "-9999, undeclared": lambda: save("in.tif", holed(np.float32(-9999), "float32"), names=RGBN),
    "NaN": lambda: save("in.tif", holed(np.nan, "float32"), names=RGBN, nodata=np.nan),
    "NaN, undeclared": lambda: save("in.tif", holed(np.nan, "float32"), names=RGBN),
    "alpha as a fifth band": lambda: save(
        "in.tif",
        np.vstack([PHOTO, HOLE[None] * np.uint8(255)]),
        after=tagged("red", "green", "blue", "undefined", "alpha"),
    ),
    "internal mask": lambda: with_mask(True),
    "sidecar mask": lambda: with_mask(False),
}


@pytest.mark.parametrize("form", NODATA)
def test_every_kind_of_nodata_gives_the_same_map(form):
    declared = mapped(save("declared.tif", holed(0), nodata=0))
    assert np.array_equal(declared != 255, HOLE)
    assert np.array_equal(mapped(NODATA[form]()), declared)


def test_a_true_alpha_is_a_mask_and_nir_under_an_alpha_tag_is_not():
    assert info(save("rgba.tif", np.vstack([PHOTO[:3], HOLE[None] * np.uint8(255)])))["bands"][3] == "alpha"
    assert np.array_equal(mapped("rgba.tif") != 255, HOLE)
    wet = PHOTO.copy()
    wet[3, ~HOLE] = 0
    assert (mapped(save("wet.tif", wet)) != 255).all()


@pytest.mark.parametrize(
    ("values", "line"),
    [
        (PHOTO[[3, 0, 1]], "--bands nir,red,green "),
        (PHOTO[[3, 0, 1, 2]], "--bands nir,red,green,blue"),
        (BGRN.astype("uint16") * 9, "--bands blue,green,red,nir"),
    ],
)
def test_ambiguous_bands_are_refused_with_the_lines_that_settle_them(values, line):
    with pytest.raises(RssegError, match=line):
        mapped(save("in.tif", values, photometric="RGB"))
    assert not Path("out.tif").exists()


def test_tiles_of_a_colour_infrared_folder_are_all_refused():
    for number in range(4):
        save(f"cir/{number}.tif", photo(100, 100, 100 * number)[[3, 0, 1]], shifted(100 * number, 0))
    save("cir/4.tif", photo(100, 100)[[0, 0, 0]], shifted(400, 0))  # bare concrete shows nothing by itself
    with pytest.raises(RssegError, match=r"4.tif.*colour-infrared"):
        predict("cir", "maps/", model=MODEL)


@pytest.mark.parametrize(
    ("text", "role"),
    [
        ("Band 4 - NIR (842 nm)", "nir"),
        ("near_infrared", "nir"),
        ("Red Edge", "rededge"),
        ("SR_B4 red", "red"),
        ("B4", None),
        ("", None),
    ],
)
def test_descriptions_name_roles(text, role):
    assert recognise(text) == role


def test_deep_imagery_is_stretched_once_for_adjoining_files():
    deep = (PHOTO * np.linspace(3, 6, 416)).astype("uint16")
    for left in (0, 208):
        save(f"parts/{left}.tif", deep[..., left : left + 208], shifted(0, left), names=RGBN)
    records = {header(path, "tags")["RSSEG_SCALING"] for path in predict("parts", "maps/", model=MODEL)}
    assert len(records) == 1


def test_a_plain_picture_gets_no_invented_georeferencing(expected, caplog):
    caplog.set_level("INFO")
    picture = save("in.png", PHOTO, None)
    mapped(picture)
    assert "no ground resolution" in caplog.text
    assert header("out.tif", "crs") is None and header("out.tif", "transform").is_identity
    assert np.array_equal(mapped(picture, pixel_size=1), expected)


def test_a_world_file_is_carried_through():
    save("in.jpg", PHOTO[:3], None)
    Path("in.jgw").write_text("1\n0\n0\n-1\n500000.5\n4999999.5\n")
    mapped("in.jpg")
    assert (header("out.tif", "transform"), header("out.tif", "crs")) == (PLACE, None)


def test_control_points_are_carried_through_and_give_the_resolution(expected):
    points = [
        GroundControlPoint(row, column, PLACE.c + column, PLACE.f - row) for row in (0, 384) for column in (0, 416)
    ]
    scene = save(
        "in.tif", PHOTO, None, after=lambda dataset: setattr(dataset, "gcps", (points, rasterio.CRS.from_string(UTM)))
    )
    assert np.array_equal(mapped(scene), expected)
    found, crs = header("out.tif", "gcps")
    assert ([(p.row, p.x) for p in found], crs) == ([(p.row, p.x) for p in points], UTM)


def test_rpcs_are_carried_through():
    def terms(position, sign=1):
        return [sign * float(n == position) for n in range(20)]

    rpcs = RPC(
        0, 100, 0, 192 / 110_574, terms(0), terms(2, -1), 192, 192, 10, 208 / 111_320, terms(0), terms(1), 208, 208
    )
    scene = save("in.tif", PHOTO, None, after=lambda dataset: setattr(dataset, "rpcs", rpcs))
    assert info(scene)["pixel_size_m"] == pytest.approx([1, 1], rel=0.01)
    mapped(scene)
    assert header("out.tif", "rpcs").line_num_coeff == rpcs.line_num_coeff


def test_the_profile_of_a_jpeg_compressed_scene_does_not_reach_the_map():
    mapped(save("in.tif", PHOTO[:3], compress="jpeg", photometric="ycbcr", tiled=True))
    assert header("out.tif", "compression").name == "deflate"


def sentinel(offset):
    for name, value, size in [("B03_10m", 1500, 10), ("B04_10m", 2000, 10), ("B08_20m", 4000, 20)]:
        save(f"s2/T31UFT_20230101T100000_{name}.tif", np.full((200 // size,) * 2, value, "uint16"), place(size))
    offsets = "".join(f'<BOA_ADD_OFFSET band_id="{n}">{offset}</BOA_ADD_OFFSET>' for n in range(13)) if offset else ""
    Path("s2/MTD_MSIL2A.xml").write_text(
        f'<BOA_QUANTIFICATION_VALUE unit="none">10000</BOA_QUANTIFICATION_VALUE>{offsets}'
    )
    return "s2"


@pytest.mark.parametrize(
    ("offset", "options", "ndvi"), [(-1000, {}, 0.5), (0, {}, 1 / 3), (-1000, {"scale": 1e-4, "offset": 0}, 1 / 3)]
)
def test_the_sentinel_offset_is_removed_once_across_resolutions(offset, options, ndvi):
    found = load(indices(sentinel(offset), index="ndvi", **options)[0])
    assert found.shape == (20, 20)
    assert np.allclose(found, ndvi)


def test_landsat_takes_its_level_2_scaling():
    stem = "l8/LC08_L2SP_008059_20191201_20200825_02_T1"
    for band, value in [(4, 10_000), (5, 20_000)]:
        save(f"{stem}_SR_B{band}.TIF", np.array([[value, 0]], "uint16"), place(30))
    lines = "".join(f"REFLECTANCE_MULT_BAND_{n} = {{0}}\nREFLECTANCE_ADD_BAND_{n} = {{1}}\n" for n in (4, 5))
    Path(f"{stem}_MTL.txt").write_text(
        lines.format(2e-5, -0.1) + "GROUP = LEVEL2_SURFACE_REFLECTANCE_PARAMETERS\n" + lines.format(2.75e-5, -0.2)
    )
    assert np.allclose(load(indices("l8", index="dvi")[0]), [[0.275, np.nan]], equal_nan=True)


def test_info_says_what_is_assumed_and_which_models_fit():
    facts = info(save("in.tif", PHOTO[:3]))
    assert facts["assumed"] == ["bands taken as red,green,blue"]
    assert {name: fit["fits"] for name, fit in facts["models"].items()} == {
        "cfenet": True,
        "cfenet-lite": True,
        "haernet": False,
    }


def test_a_file_is_read_alike_from_many_threads_and_after_pickling():
    file = RasterFile.open(save("in.tif", PHOTO, tiled=True, blockxsize=16, blockysize=16, compress="lzw"))
    boxes = list(file.grid.box.split(30, 30))
    with ThreadPoolExecutor(8) as pool:
        found = pool.map(
            lambda one, box: one.read(box, [1])[0][0], cycle([file, pickle.loads(pickle.dumps(file))]), boxes
        )
        assert all(np.array_equal(values, PHOTO[0][box.slices]) for values, box in zip(found, boxes, strict=True))
