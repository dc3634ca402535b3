import resource
import shutil
from pathlib import Path

import numpy as np
import pytest
import shapely
from affine import Affine
from hypothesis import given
from hypothesis import strategies as st
from support import (
    PLACE,
    RGBN,
    blobs,
    header,
    leftovers,
    load,
    load_shapes,
    photo,
    place,
    run,
    save,
    save_shapes,
    shifted,
    square,
)

from rsseg_cli import RssegError, export, indices, info, mosaic, predict, tile

GRIDS = [
    PLACE,
    place(0.3, 123_456.7, 4_567_890.1),
    Affine(0.8, 0.6, 500_000, 0.6, -0.8, 5_000_000),
    Affine(1, 0, 500_000, 0, 2, 5_000_000),
    None,
]


@given(
    st.tuples(st.integers(1, 5), st.integers(1, 70), st.integers(1, 70)),
    st.sampled_from(
        [("uint8", None), ("uint8", 0), ("uint16", 7), ("int16", -9999), ("float32", np.nan), ("float64", None)]
    ),
    st.sampled_from(GRIDS),
    st.integers(20, 80),
    st.integers(0, 10),
)
def test_tile_then_mosaic_is_bit_identical(shape, kind, transform, size, overlap):
    shutil.rmtree("tiles", ignore_errors=True)
    rng = np.random.default_rng(size)
    values = (rng.random(shape) * 255).astype(kind[0])
    if kind[1] is not None:
        values[rng.random(shape) < 0.2] = kind[1]
    tile(save("in.tif", values, transform, nodata=kind[1]), "tiles", size=size, overlap=overlap)
    mosaic("tiles", "out.tif", overwrite=True)
    assert load("out.tif").tobytes() == load("in.tif").tobytes()
    assert header("out.tif", "transform").almost_equals(header("in.tif", "transform"), 1e-8)
    assert str(header("out.tif", "nodata")) == str(header("in.tif", "nodata"))


def test_roles_scaling_and_masks_survive_and_nir_never_becomes_alpha():
    valid = blobs(200, 240, (0, 1)) > 0

    def describe(dataset):
        dataset.scales = [0.002] * 4
        dataset.write_mask(valid)

    scene = save("in.tif", photo()[[2, 1, 0, 3]], photometric="MINISBLACK", after=describe)
    tile(scene, "tiles", size=128, bands="blue,green,red,nir")
    joined = mosaic("tiles", "out.tif")
    assert header(joined, "descriptions") == ("blue", "green", "red", "nir")
    assert "alpha" not in [tag.name for tag in header(joined, "colorinterp")]
    assert header(joined, "scales") == (0.002,) * 4
    assert np.array_equal(header(joined, "dataset_mask") > 0, valid)


def test_a_true_alpha_stays_one():
    values = np.vstack([photo()[:3], blobs(200, 240, (0, 255))[None]])
    tile(save("in.tif", values), "tiles", size=128)
    assert np.array_equal(load(mosaic("tiles", "out.tif")), values)
    assert header("out.tif", "colorinterp")[3].name == "alpha"


def test_a_tile_of_deep_imagery_is_stretched_as_its_scene_was():
    scene = save("in.tif", (photo() * np.linspace(2, 7, 240)).astype("uint16"), names=RGBN)
    assert info(tile(scene, "tiles", size=64)[0])["scaling"] == info(scene)["scaling"]


def test_tiles_of_an_ambiguous_scene_stay_ambiguous():
    assert all(info(path)["ambiguous"] for path in tile(save("in.tif", photo()[[3, 0, 1]]), "tiles", size=64)[:-1])


def test_vector_labels_get_one_legend_for_all_tiles_and_empty_ones_are_skipped():
    labels = save_shapes("l.gpkg", [square(0, 0, 10, 10), square(110, 110, 120, 130)], kind=["water", "forest"])
    *paths, index = tile(save("in.tif", photo()), "tiles", size=100, labels=labels, field="kind", skip_empty=True)
    assert [str(path) for path in paths] == [
        f"tiles/{folder}/in_{at}.tif" for at in ("000_000", "100_100") for folder in ("images", "labels")
    ]
    assert ((load(paths[1]) == 2).sum(), (load(paths[3]) == 1).sum(), (load(paths[3]) == 255).sum()) == (100, 200, 9800)
    shapes, fields = load_shapes(index)
    assert list(fields["location"]) == ["images/in_000_000.tif", "images/in_100_100.tif"]
    assert shapely.equals(shapes[1], square(100, 100, 200, 200))
    assert not leftovers()


def test_raster_labels_on_another_grid_are_cut_on_the_scenes():
    coarse = blobs(100, 120)
    tile(save("in.tif", photo()), "tiles", size=64, overlap=8, labels=save("labels.tif", coarse, place(2)))
    assert np.array_equal(load(mosaic("tiles/labels", "out.tif")), coarse.repeat(2, 0).repeat(2, 1))


def test_runs_into_one_folder_share_its_index_and_skip_what_is_there():
    first = tile(save("a.tif", photo()), "tiles", size=128)
    stamp = first[0].stat().st_mtime_ns
    tile(save("b.tif", photo(), crs="EPSG:32632"), "tiles", size=128)
    assert tile("a.tif", "tiles", size=128) == first and first[0].stat().st_mtime_ns == stamp
    assert len(load_shapes("tiles/index.gpkg")[0]) == 8
    with pytest.raises(RssegError, match="--overwrite"):
        tile("a.tif", "tiles", size=100)


def test_an_index_that_is_not_ours_is_kept():
    Path("tiles").mkdir()
    before = save_shapes("tiles/index.gpkg", [square(0, 0, 1, 1)]).read_bytes()
    with pytest.raises(RssegError, match="--overwrite"):
        tile(save("in.tif", photo()), "tiles")
    assert Path("tiles/index.gpkg").read_bytes() == before


def test_heights_are_cut_with_the_imagery():
    heights = blobs(200, 240).astype("float32")
    tile(save("in.tif", photo()), "tiles", size=128, dsm=save("dsm.tif", heights))
    stack = load(indices(mosaic("tiles", "out.tif"), combo="6C-2", index="ndvi")[0])
    assert np.allclose(stack[3], photo()[0] / 255)
    assert np.array_equal(load("out.tif")[4], heights)


def test_codes_are_never_averaged_and_nodata_never_covers_data():
    first, second = np.full((4, 6), 10, "uint8"), np.full((4, 6), 80, "uint8")
    first[:, 5] = 255
    for name, values, left in [("a", first, 0), ("b", second, 4), ("c", second, 12)]:
        export(save("plain.tif", values, shifted(0, left), nodata=255), f"maps/{name}.tif")
    assert load(mosaic("maps", "maps/all.tif"))[0].tolist() == [10] * 5 + [80] * 5 + [255] * 2 + [80] * 6
    assert mosaic("maps", "maps/all.tif") == Path("maps/all.tif")


def test_class_0_of_plain_masks_is_not_taken_for_a_border():
    mask = blobs(64, 128, (0, 1), side=16)
    mask[:16, :16] = 0
    for left in (0, 64):
        save(f"masks/{left}.tif", mask[:, left : left + 64], shifted(0, left))
    assert header(mosaic("masks", "out.tif"), "dataset_mask").all()


def test_gaps_in_imagery_without_nodata_are_masked():
    save("parts/a.tif", photo(20, 20))
    save("parts/b.tif", photo(20, 20), shifted(0, 30))
    assert (header(mosaic("parts", "out.tif"), "dataset_mask") > 0).sum() == 800


def test_probabilities_blend_and_stay_out_of_a_mosaic_of_maps(pixelwise):
    for name, colour, left in [("a", 40, 0), ("b", 200, 20)]:
        predict(
            save(f"{name}.tif", np.full((4, 9, 40), colour, "uint8"), shifted(0, left), names=RGBN),
            "maps/",
            model=pixelwise,
            probabilities=True,
        )
    blended = load(mosaic(sorted(Path("maps").glob("*_probabilities.tif")), "p.tif"))[:, 4]
    steps = np.diff(blended[0, 19:41])
    assert (steps > 0).all() or (steps < 0).all()
    assert np.allclose(blended.sum(0), 1, atol=2e-3)
    assert load(mosaic("maps", "map.tif")).shape == (9, 60)


def test_maps_of_a_plain_pictures_tiles_join_again(pixelwise, by_hand):
    tile(save("in.png", photo(), None), "tiles", size=100)
    predict("tiles", "maps/", model=pixelwise)
    assert np.array_equal(load(mosaic("maps", "out.tif")), by_hand(photo()).argmax(0) + 1)


@pytest.mark.parametrize(
    ("transform", "crs", "cause"),
    [(shifted(0, 16.4), "EPSG:32631", "pixel grid"), (place(1, 333_995, 5_621_528), "EPSG:3857", "another CRS")],
)
def test_tiles_off_the_grid_are_refused_by_name_or_warped(transform, crs, cause):
    save("parts/a.tif", np.full((16, 16), 10, "uint8"), nodata=0)
    save("parts/b.tif", np.full((16, 16), 80, "uint8"), transform, crs, nodata=0)
    with pytest.raises(RssegError, match=f"b.tif.*{cause}.*--warp"):
        mosaic("parts", "out.tif")
    assert set(np.unique(load(mosaic("parts", "out.tif", warp=True)))) - {0} == {10, 80}


def test_tiles_that_do_not_belong_together_are_refused():
    save("parts/a.tif", photo(16, 16))
    save("parts/b.tif", photo(16, 16)[:3], shifted(0, 16))
    with pytest.raises(RssegError, match="differ in their bands"):
        mosaic("parts", "out.tif")
    save("parts/b.tif", photo(16, 16), shifted(900_000, 90_000))
    with pytest.raises(RssegError, match="too far apart"):
        mosaic("parts", "out.tif")


def test_more_tiles_than_open_files():
    tile(save("in.tif", photo()), "tiles", size=10)
    done = run(
        "mosaic", "tiles", "-o", "out.tif", preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (100, 100))
    )
    assert done.returncode == 0, done.stderr
    assert np.array_equal(load("out.tif"), photo())
