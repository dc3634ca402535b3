import json
import sqlite3
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
import rasterio
import shapely
from affine import Affine
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from pyproj import Geod, Transformer
from rasterio.features import rasterize
from rio_cogeo import cog_validate
from skimage.measure import label
from support import PLACE, UTM, blobs, header, leftovers, load, load_shapes, photo, place, save

from rsseg_cli import RssegError, UsageError, export, predict
from rsseg_cli.raster import streaming

TABLE = "code,name,colour\n1,forêt <b>,#112233\n2,$x^$ & water,#0000ff\n3,_road,#ff0000\n"
maps = st.builds(
    blobs,
    st.integers(1, 40),
    st.integers(1, 40),
    st.sampled_from([(1, 2), (1, 1, 2, 255), (1, 2, 3, 4)]),
    st.integers(0, 999),
    st.integers(1, 4),
)


def polygons(values, transform=PLACE, crs=UTM, **options):
    values[0, 0] = 1
    return load_shapes(
        export(save("map.tif", values, transform, crs, nodata=255), "out.gpkg", overwrite=True, **options)
    )


def burned(shapes, fields, shape):
    return rasterize(
        zip(shapes, fields["class"].tolist(), strict=True), shape, fill=255, transform=PLACE, dtype="uint8"
    )


@given(maps)
def test_polygons_are_a_valid_coverage_that_rasterises_back(values):
    shapes, fields = polygons(values)
    assert shapely.is_valid(shapes).all() and shapely.coverage_is_valid(shapes)
    assert np.array_equal(burned(shapes, fields, values.shape), values)
    assert len(shapes) == label(values, 255, connectivity=1).max()
    assert np.allclose(fields["area_m2"], shapely.area(shapes), rtol=1e-3)


@given(maps, st.integers(0, 30), st.sampled_from([0, 0.7, 2, 9]))
def test_sieved_and_simplified_polygons_leave_no_gap_or_overlap(values, min_area, simplify):
    shapes, fields = polygons(values, min_area=min_area, simplify=simplify)
    assert shapely.is_valid(shapes).all() and shapely.coverage_is_valid(shapes)
    assert shapely.area(shapes).sum() == pytest.approx((values != 255).sum())
    assert shapely.union_all(shapes).area == pytest.approx((values != 255).sum())
    if not simplify:
        islands = label(values != 255, connectivity=1)
        assert (fields["area_m2"] < min_area).sum() <= (np.bincount(islands.ravel())[1:] < min_area).sum()
        regions = label(values, 255, connectivity=1)
        large = np.bincount(regions.ravel())[regions] >= min_area
        assert np.array_equal(burned(shapes, fields, values.shape)[large], values[large])


def test_simplifying_removes_most_vertices():
    rows, columns = np.ogrid[:200, :200]
    disc = (np.hypot(rows - 100, columns - 100) < 70).astype("uint8") + 1
    plain, simple = (shapely.get_num_coordinates(polygons(disc, simplify=metres)[0]).sum() for metres in (0, 2))
    assert simple < plain / 4


def test_polygons_are_not_cut_at_processing_windows(monkeypatch):
    monkeypatch.setattr(streaming, "BLOCK", 7)
    monkeypatch.setattr(streaming, "_BOX_BYTES", 1)
    values = blobs(40, 50, side=9)
    assert len(polygons(values)[0]) == label(values, connectivity=1).max()


@pytest.mark.parametrize(
    ("transform", "crs"),
    [
        (Affine(0.01, 0, 10, 0, -0.01, 60), "EPSG:4326"),
        (place(10, 0, 8_400_000), "EPSG:3857"),
        (place(3, 1_000_000, 200_000), "EPSG:2263"),
        (Affine(8, 6, 300_000, 6, -8, 5_000_000), UTM),
    ],
)
def test_areas_are_true_square_metres_in_any_crs(transform, crs):
    values = blobs(30, 30, side=10)
    shapes, fields = polygons(values, transform, crs)
    lonlat = shapely.transform(
        shapely.segmentize(shapes, abs(transform.a)),
        Transformer.from_crs(crs, 4326, always_xy=True).transform,
        interleaved=False,
    )
    true = [abs(Geod(ellps="WGS84").geometry_area_perimeter(shape)[0]) for shape in lonlat]
    assert np.allclose(fields["area_m2"], true, rtol=1e-4)
    assert len(polygons(values, transform, crs, min_area=min(true) * 1.5)[0]) == len(shapes) - 1


@pytest.mark.parametrize("suffix", ["gpkg", "geojson", "shp", "fgb"])
def test_each_vector_format_has_the_fields_and_knows_its_own_result(suffix):
    Path("t.csv").write_text(TABLE, encoding="utf-8")
    path = export(save("map.tif", blobs(30, 30)), f"out.{suffix}", classes="t.csv")
    _, fields = load_shapes(path)
    assert list(fields) == ["class", "name", "area_m2"]
    assert set(fields["name"][fields["class"] == 1]) == {"forêt <b>"}
    stamp = path.stat().st_mtime_ns
    assert export("map.tif", path, classes="t.csv").stat().st_mtime_ns == stamp
    with pytest.raises(RssegError, match="--overwrite"):
        export("map.tif", path, classes="t.csv", min_area=100)
    assert not leftovers()


def test_geojson_follows_rfc_7946():
    collection = json.loads(export(save("map.tif", blobs(30, 30)), "out.geojson").read_text())
    shell = shapely.LinearRing(collection["features"][0]["geometry"]["coordinates"][0])
    assert "crs" not in collection and shell.is_ccw
    assert shell.coords[0] == pytest.approx((3, 45.153), abs=0.01)
    with pytest.raises(RssegError, match="no CRS"):
        export(save("plain.png", blobs(30, 30), None), "plain.geojson")


def test_a_plain_mask_gives_polygons_in_pixels():
    shapes, fields = load_shapes(export(save("plain.png", blobs(30, 40), None), "out.gpkg"))
    assert shapely.total_bounds(shapes).tolist() == [0, 0, 40, 30]
    assert np.isnan(fields["area_m2"]).all()


@pytest.mark.parametrize(("name", "transform"), [("plain.png", None), ("misplaced.tif", PLACE)])
def test_a_stated_pixel_size_sets_the_areas(name, transform):
    values = np.ones((30, 40), "uint8")
    values[:4, :4] = values[10:, 10:] = 2
    _, fields = load_shapes(export(save(name, values, transform), "out.gpkg", pixel_size=0.5, min_area=5))
    assert sorted(fields["area_m2"]) == [150, 150]


def test_a_table_of_other_classes_is_not_matched_half_by_name_and_half_by_code():
    Path("own.csv").write_text("code,name\n1,building\n2,water\n")
    Path("other.csv").write_text("code,name\n1,water\n2,tree\n")
    named = export(save("plain.tif", blobs(30, 30, (1, 2))), "named.tif", classes="own.csv")
    with pytest.raises(RssegError, match="column `pred`"):
        export(named, "out.gpkg", classes="other.csv")


def test_a_geopackage_carries_its_qgis_style():
    Path("t.csv").write_text(TABLE, encoding="utf-8")
    with sqlite3.connect(export(save("map.tif", blobs(30, 30)), "out.gpkg", classes="t.csv")) as database:
        ((layer, style),) = database.execute("select f_table_name, styleQML from layer_styles where useAsDefault")
    assert layer == "out" and "17,34,51,255" in style
    assert [one.get("label") for one in ElementTree.fromstring(style).iter("category")] == [
        "forêt <b>",
        "$x^$ & water",
        "_road",
    ]


def test_overviews_invent_no_class():
    path = export(save("map.tif", blobs(1500, 1500, (10, 80), side=3)), "out.tif")
    assert cog_validate(path, strict=True, quiet=True)[0]
    with rasterio.open(path, overview_level=1) as overview:
        assert set(np.unique(overview.read())) == {10, 80}


def test_a_map_too_large_for_memory_is_a_valid_cog_too(monkeypatch):
    monkeypatch.setattr("rsseg_cli.raster.writer._IN_MEMORY", 1)
    path = export(save("map.tif", blobs(1100, 1100)), "out.tif")
    assert cog_validate(path, strict=True, quiet=True)[0]
    assert np.array_equal(load(path), blobs(1100, 1100))


def test_imagery_becomes_a_cog_unchanged():
    path = export(save("in.tif", photo(600, 600)), "out.tif")
    assert cog_validate(path, quiet=True)[0] and np.array_equal(load(path), photo(600, 600))


def test_like_georeferences_masks_of_codes_and_of_colours():
    scene, mask = save("scene.tif", photo()), blobs(200, 240)
    assert np.array_equal(load(export(save("mask.png", mask, None), "a.tif", like=scene)), mask)
    assert (header("a.tif", "transform"), header("a.tif", "crs")) == (PLACE, UTM)
    colours = np.array([(255, 255, 255), (0, 0, 255), (0, 255, 255), (0, 255, 0)], "uint8")[mask].transpose(2, 0, 1)
    assert np.array_equal(load(export(save("colours.png", colours, None), "b.tif", like=scene, classes="isprs")), mask)
    with pytest.raises(RssegError, match="cannot share"):
        export(save("small.png", mask[:100], None), "c.tif", like=scene)


def test_a_raster_is_sieved_like_its_polygons():
    values = blobs(60, 60, side=2)
    shapes, fields = polygons(values, min_area=20)
    assert np.array_equal(load(export("map.tif", "out.tif", min_area=20)), burned(shapes, fields, values.shape))


def test_a_picture_shows_the_classes_alone_or_over_imagery():
    Path("t.csv").write_text(TABLE, encoding="utf-8")
    source = save("map.tif", np.ones((200, 240), "uint8"))
    plain, over = (
        np.asarray(Image.open(export(source, name, classes="t.csv", image=image)))[..., :3]
        for name, image in [("a.png", None), ("b.png", save("scene.tif", photo()))]
    )
    assert (plain == (0x11, 0x22, 0x33)).all(-1).mean() > 0.5 > 0.01 > (over == (0x11, 0x22, 0x33)).all(-1).mean()
    assert (plain == (0, 0, 255)).all(-1).any()  # only in the legend
    assert export(source, "a.png", classes="t.csv") == Path("a.png")


def test_doubtful_places_are_ranked_and_apart(pixelwise):
    values = np.full((4, 200, 240), 250, "uint8")
    values[:, 100:120, 40:60], values[:, 20:40, 200:220] = 115, 150  # At the training mean, all classes tie.
    path, _ = predict(save("in.tif", values, names=("red", "green", "blue", "nir")), model=pixelwise, confidence=True)
    shapes, fields = load_shapes(export(path, "look.gpkg", doubtful=5))
    assert shapely.bounds(shapes[0]).tolist() == [500_040, 4_999_880, 500_060, 4_999_900]
    assert shapely.bounds(shapes[1])[0] == 500_200
    assert fields["rank"].tolist() == [1, 2, 3, 4, 5] and (np.diff(fields["confidence"]) >= 0).all()
    assert shapely.intersects(shapes[:, None], shapes).sum() == 5


@pytest.mark.parametrize(("name", "options"), [("o.kml", {}), ("o.tif", {"simplify": 1}), ("o.gpkg", {"min_area": -1})])
def test_senseless_exports_are_wrong_usage(name, options):
    with pytest.raises(UsageError):
        export(save("map.tif", blobs(9, 9)), name, **options)


def test_imagery_is_not_polygonised():
    with pytest.raises(RssegError, match="imagery"):
        export(save("in.tif", photo()), "out.gpkg")
