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
from support import RGBN, UTM, blobs, header, leftovers, load, photo, place, save, save_shapes, shifted, square

from rsseg_cli import RssegError, UsageError, evaluate, info, predict, train
from rsseg_cli.raster.layer import Reading
from rsseg_cli.training import choices, loop, start
from rsseg_cli.training.augment import disturbed, green, paste, shade, some
from rsseg_cli.training.chips import HELD_OUT, TRAINING
from rsseg_cli.training.examples import gather
from rsseg_cli.training.ground import prepare
from rsseg_cli.training.guessing import guess
from rsseg_cli.training.losses import loss
from rsseg_cli.training.recipe import Augment, Recipe
from rsseg_cli.training.sampling import Sampler
from rsseg_cli.training.teaching import narrow

TRUTH = blobs(160, 160, (0, 1, 2), side=20)
COLOURS = np.array([(60, 110, 50, 200), (170, 160, 150, 120), (40, 60, 90, 20)])
IMAGE = (
    (COLOURS[TRUTH].transpose(2, 0, 1) + np.random.default_rng(0).normal(0, 6, (4, 160, 160)))
    .clip(1, 255)
    .astype("uint8")
)
NAMES = np.array(["forest", "roof", "water"])


def quick(make_model, labels, image=None, steps=60, **options):
    """Train the one-convolution network, which takes a moment."""
    settings = {"steps": steps, "learning_rate": 0.1} | options.pop("settings", {})
    image = image or save("in.tif", IMAGE, names=RGBN)
    return train(
        image,
        labels,
        options.pop("output", "m.safetensors"),
        model="convolution",
        window=32,
        settings=settings,
        **options,
    )


def drawn(path, crs=UTM, **extra):
    cells = list(np.ndindex(8, 8))
    shapes = np.array([square(20 * r + 5, 20 * c + 5, 20 * r + 15, 20 * c + 15) for r, c in cells])
    shapes = shapely.transform(shapes, Transformer.from_crs(UTM, crs, always_xy=True).transform, interleaved=False)
    names = [NAMES[TRUTH[20 * r, 20 * c]].item() for r, c in cells]
    return save_shapes(path, [*shapes, *extra.values()], crs, kind=[*names, *["roof"] * len(extra)])


def mapped(model, scene="in.tif", **options):
    return load(predict(scene, "map.tif", model=model, overwrite=True, **options)[0])


def ground_of(images, labels, **recipe):
    plan = Recipe(**recipe)
    examples = gather(0, plan.data[0], images, labels, Reading(), None, "split")
    return prepare(examples, choices.for_imagery(plan, examples), [None], None, False, "")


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


def test_overlapping_tiles_share_no_ground_between_training_and_validation():
    for left in (0, 40):
        save(f"images/{left}.tif", IMAGE[..., left : left + 120], shifted(0, left), names=RGBN)
        save(f"labels/{left}.tif", TRUTH[:, left : left + 120], shifted(0, left))
    first, second = ground_of("images", "labels").chips
    assert np.array_equal(first.state[:, 40:], second.state[:, :80])
    assert set(first.target[first.state == HELD_OUT]) | set(second.target[second.state == HELD_OUT]) == {1, 2, 3}


def test_crops_hold_no_validation_pixel_and_favour_rare_classes():
    truth = np.ones((300, 300), "uint8")
    truth[::100, ::100] = truth[1::100, ::100] = 2
    ground = ground_of(save("in.tif", photo(300, 300), names=RGBN), save("l.tif", truth))
    (chip,) = ground.chips
    chip.values[:] = np.where(chip.state == TRAINING, 100, 255)
    sampler, rng = Sampler(ground.chips, Recipe(balance=1), 32, torch.device("cpu")), np.random.default_rng(0)
    crops = sampler.cut(*sampler.draw(100, rng), rng)
    assert crops.bands["red"].max() < 101 / 255
    assert (crops.target == 2).any((1, 2)).float().mean() > 0.3


def plain_crops(count):
    """A sampler, a group of its anchors, and the same crops of them twice."""
    torch.manual_seed(0)
    ground = ground_of(save("in.tif", IMAGE, names=RGBN), save("l.tif", TRUTH))
    sampler = Sampler(ground.chips, Recipe(augment={"scale": (1, 1), "rotate": 0}), 96, torch.device("cpu"))
    (group,) = sampler.draw(count, np.random.default_rng(0))
    return sampler, group, *(sampler.cut(group, np.random.default_rng(0)) for _ in range(2))


def test_scenes_with_other_bands_are_cut_apart():
    for name, bands in {"a": 4, "b": 3, "c": 4}.items():
        save(f"images/{name}.tif", IMAGE[:bands], shifted(0, 1000 * ord(name)), names=RGBN[:bands])
        save(f"labels/{name}.tif", TRUTH, shifted(0, 1000 * ord(name)))
    ground, rng = ground_of("images", "labels", optional=["nir"]), np.random.default_rng(0)
    sampler = Sampler(ground.chips, Recipe(), 32, torch.device("cpu"))
    groups = [sampler.cut(group, rng) for group in sampler.draw(30, rng)]
    assert sorted(len(crops.bands) for crops in groups) == [3, 4] and sum(map(len, groups)) == 30


@pytest.mark.parametrize("count", [1, 16])
def test_a_change_reaches_its_share_of_the_crops(count):
    rng = np.random.default_rng(0)
    parts = [some(count, 0.3, rng) for _ in range(2000)]
    assert sum(len(range(count)[part]) for part in parts if part) == pytest.approx(600 * count, rel=0.1)


def test_pasted_patches_bring_their_pixels_and_their_class():
    (sampler, group, old, new), rng = plain_crops(10), np.random.default_rng(0)
    paste(new, sampler.donors(3, group, rng), 3, rng)
    changed = new.target != old.target
    assert changed.sum() > 500 and (new.target[changed] == 3).all() and new.bands["nir"][changed].median() < 50 / 255


def test_shadows_darken_part_of_the_chosen_crops_and_keep_their_labels():
    *_, old, new = plain_crops(4)
    shade(new[1:], np.random.default_rng(0))
    red, blue = ((new.bands[role] / old.bands[role])[old.valid] for role in ("red", "blue"))
    assert 0.01 < (red < 0.9).float().mean() < 0.4 and (red <= blue).all() and (blue <= 1).all()
    assert torch.equal(new.target, old.target) and torch.equal(new.bands["red"][0], old.bands["red"][0])


def test_greening_raises_the_ndvi_of_its_class_alone():
    *_, old, new = plain_crops(4)
    green(new, 2)
    gain = new.bands["nir"] / new.bands["red"] / (old.bands["nir"] / old.bands["red"])
    assert gain[old.target == 2].median() > 1.2
    assert gain[old.target == 1].median() == pytest.approx(1)


def test_some_crops_are_dimmed_within_the_limit():
    *_, crops = plain_crops(100)
    dimmed = disturbed(crops, Augment(colour=0, dim=3), {}, np.random.default_rng(0))
    gains = dimmed.bands["red"].sum((1, 2)) / crops.bands["red"].sum((1, 2))
    assert 1 / 3 <= gains.min() < 0.6 and gains.median() == pytest.approx(1)


def test_statistics_come_from_valid_training_pixels():
    values = IMAGE.copy()
    values[:, :80] = 0
    ground = ground_of(save("in.tif", values, names=RGBN, nodata=0), save("l.tif", TRUTH))
    assert ground.channels[0].mean == pytest.approx(IMAGE[0][ground.chips[0].state == TRAINING].mean() / 255, rel=1e-4)
    assert not ground.chips[0].state[:80].any()


def sparse_ground(labels):
    few = np.full_like(labels, 255)
    few[8::20, 8::20], few[9::20, 9::20] = labels[8::20, 8::20], labels[9::20, 9::20]
    return ground_of(save("in.tif", IMAGE, names=RGBN), save("l.tif", few))


def test_ground_round_sparse_labels_is_guessed_but_labels_and_held_out_ground_stay():
    ground = sparse_ground(TRUTH)
    (chip,) = ground.chips
    before = chip.target.copy()
    sets = guess(ground.chips, ground.sets, ground.channels, None)
    free = (before == 0) & (chip.state == TRAINING)
    assert np.array_equal(chip.target[~free], before[~free])
    assert sets[chip.target[free], TRUTH[free]].mean() > 0.97 and (sets[1:].sum(1) == 1).all()


def test_an_epoch_counts_labels_and_not_guesses(caplog):
    caplog.set_level("INFO")
    sparse_ground(TRUTH)
    model = train("in.tif", "l.tif", "m.safetensors", window=32, epochs=2, settings={"batch": 2})
    assert "guesses" in caplog.text and info(model)["recipe"]["steps_done"] == 2


def test_nothing_is_guessed_from_labels_that_a_linear_classifier_cannot_fit():
    ground = sparse_ground(np.random.default_rng(0).integers(3, size=TRUTH.shape, dtype="uint8"))
    before = ground.chips[0].target.copy()
    assert guess(ground.chips, ground.sets, ground.channels, None) is ground.sets
    assert np.array_equal(ground.chips[0].target, before)


def test_a_teacher_chooses_within_sets_on_training_ground_only():
    ground = ground_of(save("in.tif", IMAGE, names=RGBN), save("l.tif", TRUTH))
    (chip,) = ground.chips
    sets = np.vstack([ground.sets, [True, False, True]])
    chip.target[TRUTH == 0] = 4
    narrow([chip], sets, lambda x: np.ones_like(x[:, :3]) * np.float32([0, 9, 5])[:, None, None], ground.channels, 32)
    expected = np.where(TRUTH == 0, np.where(chip.state == TRAINING, 3, 4), TRUTH + 1)
    assert np.array_equal(chip.target, expected)


def test_a_student_learns_from_a_teacher_with_its_classes(make_model):
    labels, image = save("l.tif", TRUTH), save("in.tif", IMAGE, names=RGBN)
    teacher = str(quick(make_model, labels, image, output="teacher.safetensors"))
    student = quick(make_model, labels, image, settings={"teacher": teacher, "distil": 1})
    assert (mapped(student) == TRUTH).mean() > 0.97
    with pytest.raises(RssegError, match="other classes"):
        quick(make_model, labels, image, settings={"teacher": "haernet"}, overwrite=True)


SETS = torch.tensor([[False, False], [True, False], [False, True]])


def test_the_loss_is_cross_entropy_plus_dice_over_labelled_pixels_only():
    logits, target = torch.randn(2, 2, 5, 5, requires_grad=True), torch.randint(3, (2, 5, 5))
    entropy = torch.nn.functional.cross_entropy(logits, target - 1, ignore_index=-1)
    p, y = logits.softmax(1).movedim(1, -1)[target > 0], torch.eye(2)[target[target > 0] - 1]
    dice = 1 - (2 * (p * y).sum(0) + 0.05) / (p.sum(0) + y.sum(0) + 0.05)
    value = loss(logits, target, SETS, Recipe(smoothing=0))
    assert value.item() == pytest.approx((entropy + dice.mean()).item(), rel=1e-5)
    value.backward()
    assert not logits.grad.movedim(1, -1)[target == 0].any()


def test_a_batch_without_labels_gives_no_nan():
    assert loss(torch.randn(2, 2, 5, 5), torch.zeros(2, 5, 5, dtype=torch.long), SETS, Recipe()) == 0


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
