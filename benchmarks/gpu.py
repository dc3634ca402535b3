"""Check the CUDA path against the CPU's, and time it."""

import os

import rasterio
from harness import RSSEG, chosen, fresh, heading, peer, row, scene, timed

from rsseg_cli import predict
from rsseg_cli.modelfile import catalogue

DEVICE = os.environ.get("DEVICE", "cuda")
SIDES = (6000, 20000, 40000)


def pixels(**options):
    with rasterio.open(predict(scene(1024), fresh("agreement.tif"), **options)[0]) as found:
        return found.read()


def agreement():
    cases = {"fp32": {"precision": "fp32"}, "default": {}, "d4": {"tta": "d4"}, "multiscale": {"tta": "multiscale"}}
    heading("pixels as on the CPU in fp32", *cases)
    for model in catalogue.shipped():
        same = (
            pixels(model=model, device=DEVICE, **options)
            == pixels(model=model, device="cpu", **options | {"precision": "fp32"})
            for options in cases.values()
        )
        row(model, *(f"{each.mean():.2%}" for each in same))


def speed():
    card = catalogue.load("cfenet").card
    matched = ["--window", card.window, "--overlap", card.overlap / card.window, "--batch", 64, "--device", DEVICE]
    heading("cfenet", "rsseg", "Mpx/s", "MONAI", "times as fast")
    for side in SIDES:
        ours = timed(*RSSEG, "predict", scene(side), "--res", "native", "--device", DEVICE, "-o", fresh("gpu.tif"))
        against = []
        if side != SIDES[-1]:  # MONAI holds the whole scene and its logits in memory.
            monai = timed(*peer("sliding.py"), "monai", "cfenet", scene(side), fresh("monai.tif"), *matched)
            against = [monai, f"{monai.seconds / ours.seconds:.1f}"]
        row(f"{side}²", ours, f"{side**2 / ours.seconds / 1e6:.0f}", *against)


if __name__ == "__main__":
    chosen({"agreement": agreement, "speed": speed})
