"""Check the CUDA path against the CPU's, and time it."""

import sys

import rasterio
from harness import RSSEG, fresh, heading, peer, row, scene, timed

from rsseg_cli import predict
from rsseg_cli.modelfile import catalogue

DEVICE = sys.argv[1] if sys.argv[1:] else "cuda"

heading("model", "options", "pixels as on the CPU in fp32")
for model in catalogue.shipped():
    for options in ({"precision": "fp32"}, {}, {"tta": "d4"}, {"tta": "multiscale"}):
        (found,) = predict(scene(1024), fresh("gpu.tif"), model=model, device=DEVICE, **options)
        (expected,) = predict(
            scene(1024), fresh("cpu.tif"), model=model, device="cpu", **options | {"precision": "fp32"}
        )
        row(model, options, f"{(rasterio.open(found).read() == rasterio.open(expected).read()).mean():.2%}")

card = catalogue.load("cfenet").card
heading("cfenet", "rsseg", "Mpx/s", "MONAI", "times as fast")
for side in (6000, 20000, 40000):
    ours = timed(*RSSEG, "predict", scene(side), "--res", "native", "--device", DEVICE, "-o", fresh("gpu.tif"))
    matched = ["--window", card.window, "--overlap", card.overlap / card.window, "--batch", 4, "--device", DEVICE]
    monai = (
        timed(*peer("sliding.py"), "monai", "cfenet", scene(side), fresh("monai.tif"), *matched)
        if side <= 20000
        else None
    )
    row(
        f"{side}²",
        ours,
        f"{side**2 / ours.seconds / 1e6:.0f}",
        monai or "too large",
        f"{monai.seconds / ours.seconds:.1f}" if monai else "",
    )
