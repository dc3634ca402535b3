import numpy as np
import pytest
import torch
from support import RGBN, photo, save, shifted
from toy import IMAGE, TRUTH, ground_of

from rsseg_cli.training.augment import disturbed, green, paste, shade, some
from rsseg_cli.training.chips import HELD_OUT, TRAINING
from rsseg_cli.training.recipe import Augment, Recipe
from rsseg_cli.training.sampling import Sampler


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
