#!/usr/bin/env python3
"""Each command is also a function."""

from pathlib import Path

from rsseg_cli import evaluate, export, indices, predict

here = Path(__file__).parent

(stack,) = indices(here / "maryland_2.tif", combo="6C-2")
(classes,) = predict(stack, "map.tif", model="cfenet-lite")
scores = evaluate(classes, here / "maryland_2_reference.tif", classes=here / "four_classes.csv")
for row in scores["classes"]:
    print(f"{row['name']}: IoU {row['iou']:.2f}")
print(export(classes, "map.geojson", min_area=25))
