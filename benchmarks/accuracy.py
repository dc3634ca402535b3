"""The shipped models on ground that they were never trained on or chosen by."""

import os

import numpy as np
import rasterio
from harness import EXAMPLES, chosen, data, fresh, heading, row

from rsseg_cli import evaluate, predict
from rsseg_cli.modelfile import catalogue

MODELS = os.environ.get("MODELS", " ".join(catalogue.shipped())).split()
RGB = {"bands": "red,green,blue,-"}


def scored(model, **options):
    """The mIoU on FLAIR's six classes and on the examples' four, and the maps' pixels."""
    flair = predict(data("flair/test/images"), f"{fresh('flair')}/", model=model, **options)
    maryland = predict(sorted(EXAMPLES.glob("maryland_?.tif")), f"{fresh('maryland')}/", model=model, **options)
    results = [
        evaluate(flair, data("flair/test/labels")),
        evaluate(maryland, sorted(EXAMPLES.glob("*_reference.tif")), classes=EXAMPLES / "four_classes.csv"),
    ]
    pixels = [np.concatenate([rasterio.open(path).read().ravel() for path in maps]) for maps in (flair, maryland)]
    return [100 * result["miou"] for result in results], pixels


def cases():
    for model in MODELS:
        yield model, model, {}
        if "nir" not in catalogue.load(model).card.required:
            yield f"{model}, RGB only", model, RGB


def scores():
    heading("model", "FLAIR test", "examples", "in fp32", "pixels as in fp32")
    for name, model, options in cases():
        (default, ours), (exact, theirs) = scored(model, **options), scored(model, precision="fp32", **options)
        agreement = " and ".join(f"{(a == b).mean():.1%}" for a, b in zip(ours, theirs, strict=True))
        row(name, *(f"{score:.1f}" for score in default), " and ".join(f"{score:.1f}" for score in exact), agreement)


def seams():
    """Windows and overlaps, by the share of pixels that differ from a run with half overlap. No label is read."""
    scenes = sorted(data("flair/train/images").glob("*_2.tif"))[:3]

    def pixels(**options):
        maps = predict(scenes, f"{fresh('seams')}/", model=MODELS[0], **options)
        return np.concatenate([rasterio.open(path).read().ravel() for path in maps])

    heading(MODELS[0], *(f"overlap {overlap}" for overlap in (0, 32, 64)))
    for window in (256, 512):
        best = pixels(window=window, overlap=window // 2)
        row(f"window {window}", *(f"{(pixels(window=window, overlap=n) != best).mean():.2%}" for n in (0, 32, 64)))


if __name__ == "__main__":
    chosen({"scores": scores, "seams": seams})
