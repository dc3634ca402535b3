import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import shapely
import torch
from pyproj import Transformer
from safetensors.numpy import load_file
from support import RGBN, UTM, header, leftovers, load, place, save, save_shapes, shifted, square
from toy import IMAGE, TRUTH, mapped, quick

from rsseg_cli import RssegError, UsageError, evaluate, info, predict, train
from rsseg_cli.training import choices, loop, start
from rsseg_cli.training.recipe import Recipe

NAMES = np.array(["forest", "roof", "water"])


def drawn(path, crs=UTM, **extra):
    cells = list(np.ndindex(8, 8))
    shapes = np.array([square(20 * r + 5, 20 * c + 5, 20 * r + 15, 20 * c + 15) for r, c in cells])
    shapes = shapely.transform(shapes, Transformer.from_crs(UTM, crs, always_xy=True).transform, interleaved=False)
    names = [NAMES[TRUTH[20 * r, 20 * c]].item() for r, c in cells]
    return save_shapes(path, [*shapes, *extra.values()], crs, kind=[*names, *["roof"] * len(extra)])


def test_polygons_fine_tune_the_shipped_model(caplog):
    caplog.set_level("INFO")
    bowtie = shapely.Polygon([(3, 46), (3.1, 46.1), (3.1, 46), (3, 46.1)])
    labels = drawn("l.gpkg", "EPSG:4326", invalid=bowtie, empty=shapely.Polygon(), missing=None)
    model = train(
        save("in.tif", IMAGE, names=RGBN),
        labels,
        "m.safetensors",
        field="kind",
        window=64,
        settings={"batch": 8, "steps": 160},
    )
    card = info(model)
    assert [c["name"] for c in card["classes"]] == list(NAMES) and card["started_from"].startswith("cfenet-lite")
    right = mapped(model) == TRUTH + 1
    assert right[10::20, 10::20].mean() > 0.9 and right.mean() > 0.7  # No shape shows where two classes meet.
    for told in (
        "repaired 1 invalid shapes and skipped 2",
        "training pixels",
        "whole shapes",
        "IoU",
        "rsseg predict in.tif --model",
    ):
        assert told in caplog.text
    assert Path("m_curves.png").exists() and Path("m_validation.png").exists() and not leftovers()


def test_a_picture_of_the_users_is_not_replaced(make_model):
    labels = save("l.tif", TRUTH)
    quick(make_model, labels, steps=2).unlink()
    quick(make_model, labels, steps=3).unlink()  # Its own pictures are in nobody's way.
    Path("m_curves.png").write_text("mine")
    with pytest.raises(RssegError, match=r"m_curves\.png exists"):
        quick(make_model, labels)
    assert Path("m_curves.png").read_text() == "mine"


def test_a_recipe_names_classes_in_any_case_but_no_others(make_model):
    options = {"labels": drawn("l.gpkg"), "field": "kind", "steps": 2, "overwrite": True}
    assert quick(make_model, settings={"augment.tint": {"Water": 0.1}}, **options).exists()
    with pytest.raises(RssegError, match=r"augment\.paste names lake, but the classes are forest"):
        quick(make_model, settings={"augment.paste": {"lake": 0.1}}, **options)


@pytest.mark.parametrize(("model", "init"), [("unet", "imagenet"), ("dino", "imagenet"), ("resunet", "random")])
def test_a_network_starts_from_its_encoders_weights_if_it_has_any(model, init):
    assert choices.origin(Recipe(model=model), on_gpu=False)[0].init == init


def test_minutes_set_the_length_of_a_run(make_model):
    labels, image = save("l.tif", TRUTH), save("in.tif", IMAGE, names=RGBN)
    recipe = info(train(image, labels, "m.safetensors", model="convolution", window=32, minutes=0.1))["recipe"]
    assert recipe["steps"] is None and recipe["steps_done"] > 0


SPARSE = np.array([11, 95, 300], "uint16")
PALETTE = np.array([(0, 128, 0), (200, 0, 0), (0, 0, 255)], "uint8")


@pytest.mark.parametrize(
    ("labels", "options", "codes"),
    [
        (lambda: save("l.tif", SPARSE[TRUTH]), {}, SPARSE),
        (lambda: save("l.tif", TRUTH[::2, ::2], place(2)), {}, [0, 1, 2]),
        (lambda: save("l.png", PALETTE[TRUTH].transpose(2, 0, 1), None), {}, [2, 3, 1]),
        (lambda: save("l.tif", (TRUTH == 1) * np.uint8(255)), {}, [0, 255, 0]),
        (lambda: save("l.tif", (TRUTH == 1) * np.uint8(1), nodata=0), {"unlabelled": "background"}, [0, 1, 0]),
        (lambda: save("l.tif", TRUTH), {"classes": "t.csv"}, [7, 9, 7]),
        (lambda: drawn("l.shp"), {"field": "kind", "classes": "t.csv"}, [7, 9, 7]),
        (
            lambda: save_shapes(
                "l.geojson",
                shapely.centroid([square(r, c, r + 1, c + 1) for r in range(3, 160, 9) for c in range(3, 160, 9)]),
                label=TRUTH[3::9, 3::9].ravel() * 1.0,
            ),
            {},
            [0, 1, 2],
        ),
    ],
    ids=["sparse", "other grid", "colours", "0 and 255", "0 as nodata", "merged codes", "merged names", "points"],
)
def test_labels_as_they_come_give_maps_in_the_users_codes(make_model, labels, options, codes):
    Path("t.csv").write_text("code;name;ref\n7;nature;0,2,forest,water\n9;built;1,roof\n")
    assert (mapped(quick(make_model, labels(), **options)) == np.array(codes)[TRUTH]).mean() > 0.97


@pytest.mark.parametrize(("bands", "dtype", "size"), [(1, "uint16", 0.5), (13, "uint16", 10), (6, "float32", 30)])
def test_any_imagery_trains_and_its_card_says_what_it_takes(make_model, bands, dtype, size):
    values = np.concatenate([IMAGE[::-1]] * 4)[:bands].astype(dtype) * 20
    model = quick(
        make_model, save("l.tif", TRUTH, place(size)), save("in.tif", values, place(size)), settings={"kernel": 3}
    )
    assert (len(info(model)["channels"]), info(model)["resolution"]) == (bands, [size, size])
    assert evaluate(predict("in.tif", model=model), "l.tif")["oa"] > (0.9 if bands > 1 else 0.6)


def test_a_combination_with_heights_goes_into_the_card(make_model):
    dsm = save("dsm.tif", (TRUTH == 1) * np.float32(6) + 100)
    model = quick(make_model, save("l.tif", TRUTH), combo="6C-2", dsm=dsm)
    assert [channel["name"] for channel in info(model)["channels"]] == ["nir", "dsm", "gndvi", "red", "green", "blue"]
    assert (mapped(model, dsm=dsm) == TRUTH).mean() > 0.97


def test_one_class_asks_what_the_other_ground_is(make_model):
    labels = save_shapes(
        "roofs.gpkg",
        [square(20 * r, 20 * c, 20 * r + 20, 20 * c + 20) for r, c in np.argwhere(TRUTH[:100:20, ::20] == 1)],
    )
    with pytest.raises(RssegError, match=r"(?s)rsseg train .* --unlabelled background.*rsseg train .* --aoi"):
        quick(make_model, labels)
    model = quick(make_model, labels, aoi=save_shapes("aoi.gpkg", [square(0, 0, 100, 160)]))
    assert (mapped(model) == (TRUTH == 1)).mean() > 0.97


def test_labels_elsewhere_or_missing_from_the_table_are_refused(make_model):
    with pytest.raises(RssegError, match="overlap"):
        quick(make_model, save("far.tif", TRUTH, shifted(5000, 0)))
    Path("t.csv").write_text("code,name\n0,a\n1,b\n")
    with pytest.raises(RssegError, match="does not list: 2"):
        quick(make_model, save("l.tif", TRUTH), classes="t.csv")
    with pytest.raises(UsageError, match="only one of"):
        train("in.tif", "l.tif", "m.safetensors", minutes=1, epochs=1)


def test_first_filters_follow_their_bands_role():
    filters = torch.arange(4.0).reshape(1, 4, 1, 1) + 1
    assert start._by_role(filters, RGBN, ("nir", "swir1", "blue", "green", "red")).flatten().tolist() == [4, 0, 3, 2, 1]
    assert start._by_role(filters, RGBN, ("band1",)).flatten().tolist() == [6]


def test_a_killed_run_resumes_to_the_weights_of_an_unbroken_one(make_model, monkeypatch, caplog):
    caplog.set_level("INFO")
    labels, image = save("l.tif", TRUTH), save("in.tif", IMAGE, names=RGBN)
    unbroken = load_file(quick(make_model, labels, image, output="a.safetensors"))
    monkeypatch.setattr(loop, "CHECKPOINT_SECONDS", 0)
    step = loop.Trainer.step
    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(
            loop.Trainer, "step", lambda self, done: sys.exit() if self.history.step == 30 else step(self, done)
        )
        quick(make_model, labels, image)
    assert not Path("m.safetensors").exists()
    assert np.array_equal(load_file(quick(make_model, labels, image))["module.weight"], unbroken["module.weight"])
    assert "Continuing from step 30" in caplog.text
    assert not np.array_equal(
        load_file(quick(make_model, labels, image, seed=1, overwrite=True))["module.weight"], unbroken["module.weight"]
    )


def test_edge_maps_are_saved_as_rasters():
    settings = {"width": 4, "steps": 2, "batch": 2}
    model = train(
        save("in.tif", IMAGE, names=RGBN),
        save("l.tif", TRUTH),
        "m.safetensors",
        model="haernet",
        window=32,
        settings=settings,
    )
    assert info(model)["window"] == 48
    path = predict("in.tif", model=model, edge_maps=True)[1]
    assert header(path, "descriptions")[4] == "edges at stride 16" and 0 <= load(path).min() < load(path).max() <= 1


def test_two_processes_end_with_equal_weights():
    save("in.tif", IMAGE, names=RGBN)
    save("l.tif", TRUTH)
    Path("spy.py").write_text(
        "import json, os\nfrom rsseg_cli.commands.app import main\nfrom rsseg_cli.training.loop import Trainer\n"
        "run = Trainer.run\n"
        "def spy(self, *arguments):\n"
        "    run(self, *arguments)\n"
        "    seen = {'weights': [p.double().sum().item() for p in self.network.parameters()], 'losses': self.history.losses}\n"
        "    json.dump(seen, open(os.environ['RANK'] + '.json', 'w'))\n"
        "Trainer.run = spy\nmain()\n"
    )
    launch = [
        sys.executable,
        "-m",
        "torch.distributed.run",
        "--nproc-per-node",
        "2",
        "--rdzv-backend",
        "c10d",
        "--rdzv-endpoint",
        "127.0.0.1:0",
        "--local-addr",
        "127.0.0.1",
    ]
    options = (
        "train in.tif l.tif -o m.safetensors --model haernet --window 32 --set width=4 --set steps=6 --set batch=2"
    )
    done = subprocess.run(
        [*launch, "spy.py", *options.split()],
        capture_output=True,
        text=True,
        timeout=300,
        env=os.environ | {"GLOO_SOCKET_IFNAME": "lo"},
    )
    assert done.stdout == "m.safetensors\n" and done.stderr.count("Training haernet") == 1, done.stderr
    first, second = (json.loads(Path(f"{rank}.json").read_text()) for rank in (0, 1))
    assert first["weights"] == second["weights"] and first["losses"] != second["losses"]
