import numpy as np
import pytest
import torch
from support import RGBN, save
from toy import IMAGE, TRUTH, ground_of, mapped, quick

from rsseg_cli import RssegError, info, train
from rsseg_cli.training.chips import TRAINING
from rsseg_cli.training.guessing import guess
from rsseg_cli.training.losses import loss
from rsseg_cli.training.recipe import Recipe
from rsseg_cli.training.teaching import narrow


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
