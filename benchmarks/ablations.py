"""The papers' ablations on FLAIR, at one small budget. Rows already in ablations.csv are skipped, so it resumes."""

import csv
import sys
from pathlib import Path

from harness import ROOT, WORK, data, fresh, heading, row

from rsseg_cli import evaluate, info, predict, train

RESULTS = Path(__file__).with_suffix(".csv")
CROP = 128
COMMON = {"batch": 8, "balance": 0.5, "val_share": 0.05, "predict_window": CROP}
CFENET = {"model": "cfenet", "init": "imagenet", "combo": "3C", "settings": {"width": 32, "steps": 1400}}
HAERNET = {"model": "haernet", "init": "random", "combo": "6C-2", "settings": {"width": 8, "steps": 2200}}


def without(base, *blocks, **changes):
    return base | changes | {"settings": COMMON | base["settings"] | dict.fromkeys(blocks, False)}


ROWS = {
    "CFENet: baseline": without(CFENET, "wppm", "ff", "ace", "mfr"),
    "CFENet: + MFR": without(CFENET, "wppm", "ff", "ace"),
    "CFENet: + MFR, ACE": without(CFENET, "wppm", "ff"),
    "CFENet: + MFR, ACE, FF": without(CFENET, "wppm"),
    "CFENet: + MFR, ACE, FF, WPPM": without(CFENET),
    "HAE-RNet: Res-UNet": without(HAERNET, "edge", "aspp"),
    "HAE-RNet: + edge branch": without(HAERNET, "aspp"),
    "HAE-RNet: + ASPP": without(HAERNET, "edge"),
    "HAE-RNet: + both (6C-2 with NDWI)": without(HAERNET),
    "HAE-RNet: + both, seed 1": without(HAERNET, seed=1),
    "HAE-RNet: + both, seed 2": without(HAERNET, seed=2),
    "Bands: 3C": without(HAERNET, combo="3C"),
    "Bands: 4C": without(HAERNET, combo="4C"),
    "Bands: 6C-2 with height": without(HAERNET, dsm=True),
    "Bands: 9C": without(HAERNET, combo="9C"),
}


def results():
    return {line["row"]: line for line in csv.DictReader(RESULTS.read_text().splitlines())} if RESULTS.exists() else {}


def measure(number, name, options):
    heights = {part: data(f"flair/{part}/height") if options.get("dsm") else None for part in ("train", "test")}
    model = train(
        data("flair/train/images"),
        data("flair/train/labels"),
        WORK / f"ablation_{number}.safetensors",
        classes=ROOT / "weights/recipes/flair.csv",
        res=0.4,
        window=CROP,
        **options | {"dsm": heights["train"]},
    )
    maps = predict(
        data("flair/test/images"), f"{fresh('ablation')}/", model=model, precision="fp32", dsm=heights["test"]
    )
    scores, card = evaluate(maps, data("flair/test/labels"), edges=True), info(model)
    figures = {key: f"{100 * scores[key]:.1f}" for key in ("miou", "oa", "boundary_iou")}
    return {"row": name, "parameters": card["parameters"], "gmac": card["gmac"]} | figures


if __name__ == "__main__":
    for number, (name, options) in enumerate(ROWS.items()):
        if name not in results() and name.startswith(tuple(sys.argv[1:]) or ""):
            line = measure(number, name, options)
            lines = results() | {name: line}  # Another process may have added rows meanwhile.
            with RESULTS.open("w", newline="") as file:
                writer = csv.DictWriter(file, line, lineterminator="\n")
                writer.writeheader()
                writer.writerows(lines[key] for key in ROWS if key in lines)
    heading("row", "parameters", "GMAC", "mIoU", "OA", "boundary IoU")
    for line in results().values():
        row(*line.values())
