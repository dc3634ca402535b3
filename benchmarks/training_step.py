"""A step of `train`, data loading included, against a plain PyTorch loop on the same network, crop and batch."""

import contextlib
import time

import numpy as np
import rasterio
import rsseg_models
import torch
from harness import EXAMPLES, fresh, heading, row
from torch.nn import functional as F

import rsseg_cli
from rsseg_cli.training.loop import Trainer

IMAGE, LABELS = EXAMPLES / "maryland_1.tif", EXAMPLES / "maryland_1_reference.tif"
CROP, BATCH, STEPS = 256, 8, 8


def plain(name):
    """Crops from memory, flips, fp32, cross-entropy plus Dice, AdamW."""
    image, labels = (torch.from_numpy(rasterio.open(path).read()) for path in (IMAGE, LABELS))
    network, times = rsseg_models.create(name), []
    optimiser = torch.optim.AdamW(network.parameters())
    for _ in range(STEPS):
        began = time.perf_counter()
        corners = np.random.default_rng().integers(1024 - CROP, size=(BATCH, 2))
        x, y = (
            torch.stack([whole[:, r : r + CROP, c : c + CROP].flip(int(r % 2 + 1)) for r, c in corners])
            for whole in (image, labels)
        )
        logits, y = network((x / 255 - 0.45) / 0.2), y[:, 0].long().clamp(max=6) - 1
        p, truth = logits.softmax(1), F.one_hot(y, 6).permute(0, 3, 1, 2)
        dice = 1 - (2 * (p * truth).sum((0, 2, 3)) + 1) / ((p + truth).sum((0, 2, 3)) + 1)
        optimiser.zero_grad()
        (F.cross_entropy(logits, y) + dice.mean()).backward()
        optimiser.step()
        times.append(time.perf_counter() - began)
    return np.median(times[2:])


def ours(name):
    step, times = Trainer.step, []

    def watched(trainer, done):
        if len(times) == STEPS:
            raise InterruptedError
        began = time.perf_counter()
        loss = step(trainer, done)
        times.append(time.perf_counter() - began)
        return loss

    Trainer.step = watched
    with contextlib.suppress(rsseg_cli.RssegError):
        rsseg_cli.train(
            IMAGE,
            LABELS,
            fresh("step.safetensors"),
            model=name,
            init="random",
            window=CROP,
            device="cpu",
            settings={"batch": BATCH, "steps": 999},
        )
    Trainer.step = step
    return np.median(times[2:])


# The plain loops come first, since `train` tunes the allocator of the whole process.
baselines = {name: plain(name) for name in ("cfenet", "cfenet-lite")}
heading("network", "plain loop, s", "rsseg, s", "times as fast")
for name, theirs in baselines.items():
    mine = ours(name)
    row(name, f"{theirs:.2f}", f"{mine:.2f}", f"{theirs / mine:.1f}")
