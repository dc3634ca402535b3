"""A small labelled scene, and quick ways to train on it."""

import numpy as np
from support import RGBN, blobs, load, save

from rsseg_cli import predict, train
from rsseg_cli.raster.layer import Reading
from rsseg_cli.training import choices
from rsseg_cli.training.examples import gather
from rsseg_cli.training.ground import prepare
from rsseg_cli.training.recipe import Recipe

TRUTH = blobs(160, 160, (0, 1, 2), side=20)
COLOURS = np.array([(60, 110, 50, 200), (170, 160, 150, 120), (40, 60, 90, 20)])
IMAGE = (
    (COLOURS[TRUTH].transpose(2, 0, 1) + np.random.default_rng(0).normal(0, 6, (4, 160, 160)))
    .clip(1, 255)
    .astype("uint8")
)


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


def mapped(model, scene="in.tif", **options):
    return load(predict(scene, "map.tif", model=model, overwrite=True, **options)[0])


def ground_of(images, labels, **recipe):
    plan = Recipe(**recipe)
    examples = gather(0, plan.data[0], images, labels, Reading(), None, "split")
    return prepare(examples, choices.for_imagery(plan, examples), [None], None, False, "")
