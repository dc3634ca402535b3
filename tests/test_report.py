import csv
import os
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from support import blobs, load_shapes, photo, save, save_shapes

from rsseg_cli import RssegError, evaluate, export, sample

NAMES = ["<script>document.write('run')</script>", "=1+1", "lake & {{ 7*7 }}"]


@pytest.fixture
def files():
    with Path("t.csv").open("w", newline="") as file:
        csv.writer(file).writerows(
            [("code", "name", "colour"), *((n, name, f"#00{n}0ff") for n, name in enumerate(NAMES, 1))]
        )
    truth = blobs(200, 240, side=40)
    for stem in ("@a", "<i>b"):
        export(save("plain.tif", np.roll(truth, 5, 0)), f"pred/{stem}.tif", classes="t.csv")
        save(f"gt/{stem}.tif", truth)
        save(f"images/{stem}.tif", photo())


def test_the_report_is_self_contained_and_names_stay_text(files):
    result = evaluate("pred", "gt", images="images", edges=True, report="r.html", csv="r.csv")
    page = Path("r.html").read_text(encoding="utf-8")
    assert f"{100 * result['oa']:.1f}%" in page and "{{ 7*7 }}" in page
    assert "<script" not in page and "<i>b" not in page
    assert set(re.findall(r'(?:src|href)="(\w+):', page)) == {"data"}
    with Path("r.csv").open(encoding="utf-8-sig") as file:
        names = [row["name"] for row in csv.DictReader(file)]
    assert "'=1+1" in names and "'@a" in names


def test_a_report_is_kept_or_refused_like_any_output(files):
    for _ in range(2):
        evaluate("pred", "gt", report="r.html", csv="r.csv")
    with pytest.raises(RssegError, match="--overwrite"):
        evaluate("pred", "gt", erode=2, report="r.html")


def test_sample_points_add_areas_with_intervals(files):
    points, fields = load_shapes(sample("pred/@a.tif", "p.gpkg", count=90))
    fields["reference"] = [NAMES[code - 1] for code in np.roll(fields["class"], 1)[:9]] + [
        str(code) for code in fields["class"][9:]
    ]
    result = evaluate("pred/@a.tif", save_shapes("filled.gpkg", points, **fields), report="r.html")
    assert len(result["classes"]) == 3 and 0.85 < result["oa"] < 1
    assert f"{result['area'][0]['ci95']:.4f}" in Path("r.html").read_text(encoding="utf-8")


@pytest.mark.skipif(not shutil.which("chromium"), reason="Chromium is not installed")
def test_the_report_renders_in_a_browser(files, tmp_path):
    evaluate("pred", "gt", images="images", report="r.html")
    flags = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking --disable-component-update --disable-sync"
    line = ["chromium", *flags.split(), *["--no-sandbox"] * (os.geteuid() == 0), f"--user-data-dir={tmp_path}/profile"]
    subprocess.run(
        [*line, "--window-size=1000,2600", "--screenshot=r.png", (tmp_path / "r.html").as_uri()],
        check=True,
        capture_output=True,
        timeout=120,
    )
    shown = np.asarray(Image.open("r.png").convert("RGB"))
    assert (shown == (0, 0x10, 0xFF)).all(-1).sum() > 20_000  # the first class, in the map and the reference
    assert (shown == (200, 30, 60)).all(-1).sum() > 2_000  # the errors
