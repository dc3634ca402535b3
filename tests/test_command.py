"""Shell manners."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from support import COMMAND, EXAMPLE, RGBN, blobs, leftovers, load, photo, run, save, shifted

from rsseg_cli.commands.app import VERBS

RSSEG = " ".join(COMMAND)


@pytest.mark.parametrize(
    "arguments", [["--help"], ["models"], ["models", "--json"], ["info", "cfenet"], ["predict", "--help"]]
)
def test_quick_commands_import_nothing_heavy(arguments):
    done = subprocess.run(
        [sys.executable, "-X", "importtime", *COMMAND[1:], *arguments], capture_output=True, text=True
    )
    assert done.returncode == 0 and done.stdout
    assert not {"torch", "rasterio", "numpy"} & {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}


@pytest.mark.parametrize("verb", VERBS)
def test_each_command_has_a_function_that_takes_its_options(verb):
    import inspect
    from importlib import import_module

    import rsseg_cli
    from rsseg_cli.raster.layer import ReadingOptions

    options = set(inspect.signature(import_module(f"rsseg_cli.commands.{verb}").command).parameters) - {"json"}
    taken = set(inspect.signature(getattr(rsseg_cli, verb)).parameters) - {"written"}
    assert options == (taken - {"imagery"} | set(ReadingOptions.__annotations__) if "imagery" in taken else taken)


BAD = {
    "missing": (lambda path: None, "does not exist"),
    "empty": (lambda path: path.touch(), "is empty"),
    "text": (lambda path: path.write_text("no raster"), "cannot be read as a raster"),
    "truncated": (lambda path: path.write_bytes(EXAMPLE.read_bytes()[:900_000]), "damaged or truncated"),
    "grey": (lambda path: save(path, photo()[0]), "has no red, green, blue"),
}


@pytest.mark.parametrize("case", BAD)
def test_bad_input_gets_one_paragraph_and_no_output(pixelwise, case):
    BAD[case][0](Path("in.tif"))
    done = run("predict", "in.tif", "--model", pixelwise, "-o", "out.tif")
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (1, "", 1)
    assert "in.tif" in done.stderr and BAD[case][1] in done.stderr
    assert not Path("out.tif").exists() and not leftovers()


def test_exit_codes_and_tracebacks():
    unknown = run("predict", EXAMPLE, "--model", "nonesuch")
    assert unknown.returncode == 1 and "cfenet-lite" in unknown.stderr and "Traceback" not in unknown.stderr
    assert "Traceback" in run("predict", EXAMPLE, "--model", "nonesuch", "--debug").stderr
    assert run("indices", EXAMPLE, "--combo", "7C").returncode == run("indices").returncode == 2


def orthos():
    for n in range(3):
        save(f"orthos/part {n}.tif", photo()[..., 80 * n : 80 * n + 80], shifted(0, 80 * n), names=RGBN)


def test_a_pipeline_runs_twice(pixelwise, by_hand):
    orthos()
    line = f"find orthos -name '*.tif' | {RSSEG} predict - -o maps/ --confidence --model {pixelwise} | {RSSEG} mosaic - -o map.tif"
    for _ in range(2):
        done = subprocess.run(["bash", "-o", "pipefail", "-c", line], capture_output=True, text=True)
        assert (done.returncode, done.stdout, done.stderr) == (0, "map.tif\n", "")
    assert np.array_equal(load("map.tif"), by_hand(photo()).argmax(0) + 1)


@pytest.mark.parametrize("verb", ["predict --model {model}", "tile --size 80"])
def test_xargs_runs_several_into_one_folder(pixelwise, verb):
    orthos()
    line = f"find orthos -name '*.tif' -print0 | xargs -0 -n 1 -P 3 {RSSEG} {verb.format(model=pixelwise)} -o out/"
    done = subprocess.run(["bash", "-c", line], capture_output=True, text=True, check=True)
    assert all(Path(path).is_file() for path in done.stdout.splitlines())
    assert len(list(Path("out").glob("*.tif"))) == (3 if "predict" in verb else 9) and not leftovers()


def test_a_closed_pipe_ends_quietly():
    save("in.tif", photo())
    done = subprocess.run(
        ["bash", "-c", f"{RSSEG} tile in.tif --bands r,g,b,n --size 10 -o tiles | head -1"],
        capture_output=True,
        text=True,
    )
    assert (done.stdout, done.stderr) == ("tiles/in_000_000.tif\n", "")
    assert not leftovers()


def test_json_is_all_that_standard_output_holds():
    save("map.tif", blobs(20, 20))
    result = json.loads(run("evaluate", "map.tif", "map.tif", "--json", "--edges", "--report", "r.html").stdout)
    assert {
        "pixels",
        "oa",
        "miou",
        "mf1",
        "mean_precision",
        "mean_recall",
        "fwiou",
        "kappa",
        "confusion",
        "files",
        "pri",
    } <= set(result)
    assert list(result["classes"][0]) == ["code", "name", "pixels", "iou", "f1", "precision", "recall"]
    assert "mean IoU 100.0" in run("evaluate", "map.tif", "map.tif").stdout


def test_info_describes_scenes_networks_and_the_installation():
    assert "red,green,blue,nir" in run("info", EXAMPLE).stdout
    assert json.loads(run("info", "--json").stdout)["proj_data"]
    assert json.loads(run("info", "resunet", "--set", "in_channels=6", "--json").stdout)["parameters"] == 52_062_150


def test_the_shell_completes_verbs_and_options():
    def completed(words):
        variables = {"_RSSEG_COMPLETE": "complete_bash", "COMP_WORDS": words, "COMP_CWORD": str(words.count(" "))}
        return run(env=os.environ | variables).stdout.split()

    assert completed("rsseg pre") == ["predict"]
    assert completed("rsseg predict --prob") == ["--probabilities"]
