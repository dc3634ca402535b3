"""Train a segmentation-models-pytorch U-Net by the plain recipe, and map the test images.

python unet.py FOLDER MINUTES, where FOLDER holds train/{images,codes} and test/images. Maps go to FOLDER/unet.
"""

import math
import sys
import time
from pathlib import Path

import numpy as np
import segmentation_models_pytorch as smp
import timm
import torch
from PIL import Image
from torch.nn import functional as F

CROP, BATCH, CLASSES = 256, 8, 5
folder, budget = Path(sys.argv[1]), 60 * float(sys.argv[2])
began, rng = time.monotonic(), np.random.default_rng(0)
torch.manual_seed(0)


def standardised(path):
    image = torch.from_numpy(np.array(Image.open(path))).permute(2, 0, 1) / 255
    return (image - torch.tensor([0.485, 0.456, 0.406])[:, None, None]) / torch.tensor([0.229, 0.224, 0.225])[
        :, None, None
    ]


def crop(image, codes):
    top, left = (rng.integers(side - CROP + 1) for side in codes.shape)
    turns, flipped = int(rng.integers(4)), [-1] * int(rng.integers(2))
    return [x[..., top : top + CROP, left : left + CROP].rot90(turns, (-2, -1)).flip(flipped) for x in (image, codes)]


pairs = [
    (standardised(path), torch.from_numpy(np.array(Image.open(folder / "train/codes" / f"{path.stem}.tif"))))
    for path in sorted((folder / "train/images").iterdir())
]
network = smp.Unet("resnet18", encoder_weights=None, classes=CLASSES).to(memory_format=torch.channels_last)
network.encoder.load_state_dict(timm.create_model("resnet18.tv_in1k", pretrained=True).state_dict())
optimiser, dice = torch.optim.AdamW(network.parameters()), smp.losses.DiceLoss("multiclass", ignore_index=254)
while (done := (time.monotonic() - began) / budget) < 1:
    optimiser.param_groups[0]["lr"] = 5e-4 * (1 + math.cos(math.pi * done)) / 2
    x, y = map(torch.stack, zip(*(crop(*pairs[n]) for n in rng.integers(len(pairs), size=BATCH)), strict=True))
    logits, y = network(x.contiguous(memory_format=torch.channels_last)).contiguous(), y.long() - 1
    optimiser.zero_grad()
    (F.cross_entropy(logits, y, ignore_index=254) + dice(logits, y)).backward()
    optimiser.step()

(folder / "unet").mkdir(exist_ok=True)
with torch.inference_mode():
    for path in (folder / "test/images").iterdir():
        x = standardised(path)[None]
        logits = network.eval()(F.pad(x, (0, -x.shape[3] % 32, 0, -x.shape[2] % 32), "reflect"))[
            0, :, : x.shape[2], : x.shape[3]
        ]
        Image.fromarray((logits.argmax(0) + 1).byte().numpy()).save(folder / "unet" / f"{path.stem}.png")
