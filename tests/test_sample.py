import shutil
from pathlib import Path

import numpy as np
import pytest
import shapely
from support import PLACE, blobs, load_shapes, save, save_shapes

from rsseg_cli import RssegError, UsageError, evaluate, sample
from rsseg_cli.assessment.estimates import estimate
from rsseg_cli.legend import Category

TRUTH = blobs(300, 300, (1, 1, 1, 1, 2, 2, 3), side=20)
MAP = np.where(blobs(300, 300, (0, 0, 0, 0, 1), 1, 5), blobs(300, 300, seed=2, side=5), TRUTH)


def under(values, points):
    x, y = shapely.get_coordinates(points).T
    return values[(PLACE.f - y).astype(int), (x - PLACE.c).astype(int)]


def filled(count=300, blank=lambda fields: []):
    points, fields = load_shapes(sample(save("map.tif", MAP), "drawn.gpkg", count=count, overwrite=True))
    fields["reference"] = under(TRUTH, points).astype(str).astype(object)
    fields["reference"][blank(fields)] = None
    Path("points.gpkg").unlink(missing_ok=True)
    return save_shapes("points.gpkg", points, **fields)


def test_olofssons_worked_example():
    counts = np.array([(66, 0, 5, 4), (0, 55, 8, 12), (1, 0, 153, 11), (2, 1, 9, 313)])
    hectares = np.array([200_000, 150_000, 3_200_000, 6_450_000]) * 0.09
    strata, truths = np.divmod(np.repeat(np.arange(16), counts.ravel()), 4)
    points = shapely.points(PLACE.c + strata + 0.5, np.full(640, PLACE.f - 0.5))
    layer = save_shapes("p.gpkg", points, **{"class": strata + 1}, stratum_ha=hectares[strata], reference=truths + 1)
    result = evaluate(save("map.tif", np.array([[1, 2, 3, 4]], "uint8")), layer, field="reference")
    assert [(round(row["hectares"]), round(row["ci95"])) for row in result["area"]] == [
        (21_158, 6_158),
        (11_686, 3_756),
        (285_770, 15_510),
        (581_386, 16_282),
    ]
    first = result["classes"][0]
    found = [
        result["oa"],
        result["oa_ci95"],
        first["precision"],
        first["precision_ci95"],
        first["recall"],
        first["recall_ci95"],
    ]
    assert found == pytest.approx([0.95, 0.02, 0.88, 0.07, 0.75, 0.21], abs=0.005)


def test_a_sample_is_stratified_seeded_and_ready_to_fill_in():
    points, fields = load_shapes(sample(save("map.tif", MAP), "a.gpkg", count=200, seed=3))
    assert len(set(points)) == 200 and np.bincount(fields["class"])[1:].min() >= 33
    assert np.array_equal(under(MAP, points), fields["class"])
    assert np.allclose(fields["stratum_ha"], np.bincount(MAP.ravel())[fields["class"]] / 1e4, rtol=1e-3)
    assert set(fields["reference"]) == {None}
    assert list(load_shapes(sample("map.tif", "b.gpkg", count=200, seed=3))[0]) == list(points)
    assert list(load_shapes(sample("map.tif", "c.gpkg", count=200, seed=4))[0]) != list(points)


def test_a_tiny_class_gives_all_its_pixels_and_no_more():
    values = np.ones((20, 20), "uint8")
    values[0, :3] = 2
    assert np.bincount(load_shapes(sample(save("map.tif", values), "p.gpkg", count=100))[1]["class"]).tolist() == [
        0,
        97,
        3,
    ]
    with pytest.raises(UsageError, match="too few"):
        sample("map.tif", "q.gpkg", count=3)


def test_filled_points_are_never_drawn_over():
    shutil.copy(filled(), "kept.gpkg")
    before = Path("kept.gpkg").read_bytes()
    with pytest.raises(RssegError, match="--overwrite"):
        sample("map.tif", "kept.gpkg")
    assert Path("kept.gpkg").read_bytes() == before


def test_the_reference_is_read_and_not_the_maps_own_class():
    result = evaluate("map.tif", filled())
    assert abs(result["oa"] - (MAP == TRUTH).mean()) < result["oa_ci95"] * 1.5 < 0.1
    with pytest.raises(RssegError, match="filled in"):
        evaluate("map.tif", "drawn.gpkg")
    with pytest.raises(RssegError, match="the map's own"):
        evaluate("map.tif", "points.gpkg", field="Class")


def test_points_reused_on_a_newer_map_keep_their_strata():
    old, new = evaluate("map.tif", filled()), evaluate(save("new.tif", TRUTH), "points.gpkg")
    assert new["area"] == [pytest.approx(row) for row in old["area"]] and (new["oa"], new["oa_ci95"]) == (
        pytest.approx(1),
        0,
    )


def test_hand_picked_points_get_no_intervals():
    points = shapely.points(PLACE.c + np.array([0.5, 0.6, 30.5]), PLACE.f - 0.5)
    result = evaluate(save("map.tif", MAP), save_shapes("p.gpkg", points, label=under(MAP, points)))
    assert (result["pixels"], result["oa"]) == (3, 1) and "area" not in result and "oa_ci95" not in result


def test_unfilled_points_and_thin_strata_are_told(caplog):
    result = evaluate("map.tif", filled(blank=lambda fields: np.flatnonzero(fields["class"] == 3)[5:]))
    assert "have no 'reference' yet" in caplog.text and "code 3 has 5" in caplog.text and "area" in result
    assert "area" not in evaluate("map.tif", filled(blank=lambda fields: fields["class"] == 3))


@pytest.mark.parametrize("scored", [MAP, np.roll(MAP, 4, 0)], ids=["the sampled map", "a newer map"])
def test_intervals_cover_the_truth_95_times_in_100(scored):
    rng, legend = np.random.default_rng(0), tuple(Category(code, str(code), "#000000") for code in (1, 2, 3))
    strata = [np.bincount((TRUTH * 4 + scored - 5)[code == MAP], minlength=12) for code in (1, 2, 3)]
    hits = []
    for _ in range(400):
        counts = np.array([rng.multinomial(200, cells / cells.sum()).reshape(3, 4) for cells in strata])
        result = estimate(counts, np.sum(strata, 1).astype(float), legend)
        area, row, right = result["area"][2], result["classes"][2], ((TRUTH == 3) & (scored == 3)).sum()
        hits.append(
            [
                abs(area["hectares"] - (TRUTH == 3).sum()) < area["ci95"],
                abs(row["recall"] - right / (TRUTH == 3).sum()) < row["recall_ci95"],
                abs(row["precision"] - right / (scored == 3).sum()) < row["precision_ci95"],
            ]
        )
    assert np.mean(hits, 0)[0] == pytest.approx(0.95, abs=0.025)
    assert np.mean(hits, 0).min() > 0.9  # The normal approximation is rougher for a ratio.
