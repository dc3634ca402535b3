import re
from pathlib import Path

import numpy as np
import pytest
import shapely
from hypothesis import given
from hypothesis import strategies as st
from pyproj import Transformer
from scipy import ndimage
from skimage.metrics import variation_of_information
from skimage.morphology import disk
from sklearn import metrics
from support import UTM, blobs, place, save, save_shapes, shifted, square

from rsseg_cli import RssegError, UsageError, evaluate, export
from rsseg_cli.raster import streaming

ISPRS = np.array(
    [(255, 255, 255), (0, 0, 255), (0, 255, 255), (0, 255, 0), (255, 255, 0), (255, 0, 0), (0, 0, 0)], "uint8"
)


def noisy(truth, seed=1, codes=(1, 2, 3)):
    return np.where(blobs(*truth.shape, (0, 0, 0, 1), seed + 1, 3), blobs(*truth.shape, codes, seed + 2, 2), truth)


def scored(prediction, truth, **options):
    return evaluate(save("pred.tif", prediction, nodata=255), save("gt.tif", truth, nodata=255), **options)


def named(path, values, *names):
    Path("names.csv").write_text("code,name\n" + "".join(f"{n},{name}\n" for n, name in enumerate(names, 1)))
    return export(save("plain.tif", values), path, classes="names.csv")


@given(st.integers(0, 999), st.sampled_from([(1, 2, 3), (0, 11, 95), (7, 300, 4000)]))
def test_scores_equal_scikit_learns(seed, codes):
    truth = blobs(40, 50, codes, seed)
    prediction = noisy(truth, seed, codes)
    result = evaluate(save("pred.tif", prediction), save("gt.tif", truth), edges=True)
    y, p = truth.ravel(), prediction.ravel()
    precision, recall, f1, _ = metrics.precision_recall_fscore_support(y, p, average="macro", zero_division=0)
    expected = {
        "oa": metrics.accuracy_score(y, p),
        "miou": metrics.jaccard_score(y, p, average="macro"),
        "fwiou": metrics.jaccard_score(y, p, average="weighted"),
        "kappa": metrics.cohen_kappa_score(y, p),
        "mean_precision": precision,
        "mean_recall": recall,
        "mf1": f1,
        "pri": metrics.rand_score(y, p),
        "voi": variation_of_information(truth, prediction).sum(),
    }
    assert {key: result[key] for key in expected} == pytest.approx(expected)
    assert result["confusion"] == metrics.confusion_matrix(y, p).tolist()


def test_region_scores_equal_a_case_worked_by_hand():
    truth, prediction = (
        np.array([list(row) for row in text.split("/")], "uint8") for text in ("0011/0011/2211", "0001/0011/2111")
    )
    result = scored(prediction, truth, edges=True, images=save("image.tif", 10 + 40 * truth))
    expected = {"oa": 0.833333, "miou": 0.671429, "pri": 0.772727, "gce": 0.222222, "voi": 1.117492, "ees": 0.0456502}
    assert {key: result[key] for key in expected} == pytest.approx(expected, rel=1e-5)


@given(st.integers(0, 999), st.integers(1, 5))
def test_erosion_and_boundary_iou_equal_brute_force_in_any_blocks(monkeypatch, seed, radius):
    monkeypatch.setattr(streaming, "BLOCK", 16)
    monkeypatch.setattr(streaming, "_BOX_BYTES", 1)
    truth = blobs(45, 50, seed=seed, side=13)
    prediction = np.roll(truth, (1, 2), (0, 1))

    def inner(mask, size):
        return ndimage.binary_erosion(mask, disk(size), border_value=1)

    result = scored(prediction, truth, erode=radius, edges=True)
    kept = np.any([inner(truth == code, radius) for code in (1, 2, 3)], 0)
    assert (result["pixels"], result["oa"]) == (kept.sum(), pytest.approx((truth == prediction)[kept].mean()))
    bands = [[(side == code) & ~inner(side == code, 3) for side in (truth, prediction)] for code in np.unique(truth)]
    assert result["boundary_iou"] == pytest.approx(np.mean([(a & b).sum() / (a | b).sum() for a, b in bands]))


def test_no_reference_is_not_scored_and_no_prediction_is_an_error():
    result = scored(np.array([[1, 1, 255, 2]], "uint8"), np.array([[1, 255, 1, 2]], "uint8"))
    assert (result["pixels"], result["oa"], result["classes"][0]["recall"]) == (3, pytest.approx(2 / 3), 0.5)
    assert result["unpredicted"] == [1, 0]


def test_files_are_pooled_absent_classes_are_null_and_exclusion_touches_only_the_means():
    named("pred/a_classes.tif", np.array([[1, 1, 1, 2]], "uint8"), "roof", "tree", "lake")
    named("pred/B.tif", np.array([[2, 2, 2, 2]], "uint8"), "roof", "tree", "lake")
    save("gt/a_label.png", np.array([[1, 1, 2, 2]], "uint8"), None)
    save("gt/b-mask.tif", np.array([[2, 2, 2, 2]], "uint8"))
    result = evaluate("pred", "gt")
    assert [row["iou"] for row in result["classes"]] == [pytest.approx(2 / 3), pytest.approx(5 / 6), None]
    assert (result["miou"], sorted(file["oa"] for file in result["files"])) == (pytest.approx(0.75), [0.75, 1])
    without = evaluate("pred", "gt", exclude="Roof")
    assert (without["miou"], without["oa"], without["protocol"]["averaged"]) == (
        pytest.approx(5 / 6),
        result["oa"],
        ["tree"],
    )
    with pytest.raises(UsageError, match="no such class"):
        evaluate("pred", "gt", exclude="car")


@pytest.mark.parametrize("lonely", ["pred", "gt"])
def test_a_file_without_a_partner_is_an_error(lonely):
    for path in ("pred/a.tif", "gt/a.tif", f"{lonely}/b.tif"):
        save(path, blobs(8, 8))
    with pytest.raises(RssegError, match=f"{lonely}/b.tif"):
        evaluate("pred", "gt")


def test_a_reference_on_another_grid_is_aligned_and_one_elsewhere_is_an_error():
    truth = blobs(40, 40)
    prediction = save("pred.tif", truth.repeat(2, 0).repeat(2, 1)[10:, 6:], shifted(10, 6))
    assert evaluate(prediction, save("gt.tif", truth, place(2)))["oa"] == 1
    with pytest.raises(RssegError, match="do not overlap"):
        evaluate(prediction, save("far.tif", truth, shifted(5000, 0)))


def test_classes_are_matched_by_name_where_both_sides_have_names():
    truth = blobs(30, 30)
    result = evaluate(
        named("pred.tif", truth, "roof", "Low_Vegetation", "lake"),
        named("gt.tif", 4 - truth, "lake", "low vegetation", "roof"),
    )
    assert (result["oa"], result["protocol"]["matched_by"]) == (1, "name")


@pytest.mark.parametrize("case", ["names", "codes", "mask", "text"])
def test_legends_that_do_not_match_are_an_error_whose_table_settles_it(case):
    truth = blobs(60, 60, (0, 1) if case == "mask" else (1, 2, 3))
    prediction, reference = {
        "names": lambda: (
            named("p.tif", truth, "roof", "tree", "lake"),
            named("g.tif", truth, "roof", "forest", "lake"),
        ),
        "codes": lambda: (save("p.tif", truth), save("g.tif", truth % 3 + 1)),
        "mask": lambda: (save("p.tif", truth), save("g.tif", truth * 255)),
        "text": lambda: (
            save("p.tif", truth),
            save_shapes(
                "g.gpkg",
                [square(r, c, r + 1, c + 1) for r, c in np.ndindex(30, 30)],
                label=["abcd"[n] for n in truth[:30, :30].ravel()],
            ),
        ),
    }[case]()
    with pytest.raises(RssegError, match="--classes") as caught:
        evaluate(prediction, reference)
    Path("table.csv").write_text(re.search(r"(?s)code,name.*", str(caught.value))[0])
    assert evaluate(prediction, reference, classes="table.csv")["oa"] == 1


@pytest.mark.parametrize("prediction", [blobs(60, 60, seed=5, side=2), np.full((60, 60), 2, "uint8")])
def test_a_poor_map_is_scored_and_not_refused(prediction):
    assert scored(prediction, blobs(60, 60))["oa"] < 0.5


def test_a_table_merges_both_legends():
    Path("t.csv").write_text("code,name,pred,ref\n1,built,1 2,5;6\n2,green,3,2\n")
    result = scored(np.array([[1, 2, 3, 3, 1]], "uint8"), np.array([[6, 5, 2, 5, 15]], "uint8"), classes="t.csv")
    assert result["confusion"] == [[2, 1], [0, 1]]
    with pytest.raises(RssegError, match=r"map holds values.*9"):
        scored(np.array([[9]], "uint8"), np.array([[5]], "uint8"), classes="t.csv")


MERGED = "code,name,pred,ref\n1,built,1 2,5 6\n2,water,3,1\n"


def test_a_map_that_went_through_a_table_scores_as_before_with_it():
    Path("t.csv").write_text(MERGED)
    values = blobs(30, 30)
    prediction, truth = named("pred.tif", values, "roof", "road", "water"), np.array([0, 5, 6, 1], "uint8")[values]
    merged = export(prediction, "merged.tif", classes="t.csv")
    assert evaluate(merged, save("gt.tif", truth), classes="t.csv")["oa"] == 1


def test_points_may_bear_the_tables_names_but_not_only_some_of_them():
    Path("t.csv").write_text(MERGED)
    prediction, shapes = save("pred.tif", np.array([[1, 3]], "uint8")), [square(0, n, 1, n + 1) for n in (0, 1)]
    assert evaluate(prediction, save_shapes("a.gpkg", shapes, label=["Built", "water"]), classes="t.csv")["oa"] == 1
    with pytest.raises(RssegError, match="under `ref`: roof"):
        evaluate(prediction, save_shapes("b.gpkg", shapes, label=["roof", "water"]), classes="t.csv")


def test_a_table_that_does_not_fit_its_files_is_told_but_obeyed(caplog):
    Path("t.csv").write_text("code,name,pred,ref\n1,a,1,2\n2,b,2,3\n3,c,3,1\n")
    assert scored(blobs(30, 30), blobs(30, 30) % 3 + 1, classes="t.csv")["oa"] == 1 and not caplog.text
    assert scored(blobs(30, 30), blobs(30, 30), classes="t.csv")["oa"] == 0 and "may not fit" in caplog.text


def test_footprints_lead_to_a_table_that_scores_one_class():
    values = blobs(40, 40, (2, 3))
    values[10:20, 10:20] = 1
    sides = (
        named("pred.tif", values, "roof", "tree", "lake", "sand"),
        save_shapes("homes.gpkg", [square(10, 10, 20, 20)]),
    )
    with pytest.raises(RssegError, match="--unlabelled background"):
        evaluate(*sides)
    with pytest.raises(RssegError, match="--classes") as caught:
        evaluate(*sides, unlabelled="background")
    Path("table.csv").write_text(re.search(r"(?s)code,name.*", str(caught.value))[0])
    assert evaluate(*sides, unlabelled="background", classes="table.csv")["confusion"] == [[1500, 0], [0, 100]]


def test_the_isprs_protocol_reads_colours_and_never_scores_black():
    truth = blobs(48, 48, tuple(range(7)))
    colours = ISPRS[truth].transpose(2, 0, 1)
    colours[0][truth == 4] = 252
    result = evaluate(save("pred.tif", truth % 6), save("gt.tif", colours, None), classes="isprs", exclude="clutter")
    assert (result["pixels"], result["miou"], len(result["protocol"]["averaged"])) == ((truth < 6).sum(), 1, 5)


def test_a_map_of_other_classes_is_not_forced_into_a_benchmarks_legend():
    prediction = named("pred.tif", blobs(30, 30), "building", "impervious", "bare ground")
    with pytest.raises(RssegError, match="not those of isprs"):
        evaluate(prediction, save("gt.tif", ISPRS[blobs(30, 30)].transpose(2, 0, 1)), classes="isprs")


def test_polygons_in_another_crs_with_background_and_an_area_of_interest():
    prediction = np.zeros((40, 40), "uint8")
    prediction[10:20, 10:25] = 1
    moved = shapely.transform(
        [square(10, 10, 20, 20)], Transformer.from_crs(UTM, 4326, always_xy=True).transform, interleaved=False
    )
    arguments = save("pred.tif", prediction), save_shapes("gt.geojson", moved, "EPSG:4326", code=[1])
    assert evaluate(*arguments, field="CODE")["pixels"] == 100
    assert evaluate(*arguments, field="code", unlabelled="background")["confusion"] == [[1450, 50], [0, 100]]
    area = save_shapes("aoi.gpkg", [square(0, 0, 40, 15)])
    assert evaluate(*arguments, field="code", unlabelled="background", aoi=area)["confusion"] == [[550, 0], [0, 50]]


def test_a_map_scores_perfectly_against_its_own_polygons():
    prediction = named("map.tif", blobs(30, 30), "roof", "tree", "lake")
    result = evaluate(prediction, export(prediction, "map.gpkg"))
    assert (result["pixels"], result["oa"]) == (900, 1)
