"""What the docs tell users to do."""

import os
import re
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest
from support import EXAMPLE, REFERENCE, ROOT, header, load, run

from rsseg_cli import evaluate, models, predict


def script(*line):
    done = subprocess.run(
        line,
        capture_output=True,
        text=True,
        env=os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"},
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_the_deliverable_script_makes_one_map_both_ways():
    assert {"map.gpkg", "map.png"} < set(script(ROOT / "examples/deliverable.sh").split())
    assert np.array_equal(load("map.tif"), load("joined.tif"))


def test_the_assessment_script():
    assert "overall accuracy" in script(ROOT / "examples/assess.sh")
    assert all(Path(name).exists() for name in ("report.html", "scores.csv", "doubtful.gpkg", "points.gpkg"))


def test_the_training_script():
    assert "road" in script(ROOT / "examples/own_model.sh", "0.1")


def test_the_python_script():
    assert "tree: IoU 0." in script(sys.executable, ROOT / "examples/workflow.py")


def test_the_readmes_commands_run():
    Path("examples").symlink_to(ROOT / "examples")
    lines = re.findall(r"(?m)^(rsseg .*?)(?:\s+#.*)?$", (ROOT / "README.md").read_text(encoding="utf-8"))
    assert len(lines) >= 3 and all(script("bash", "-c", line) for line in lines)


@pytest.mark.parametrize(("model", "least"), [("cfenet", 0.55), ("cfenet-lite", 0.55), ("haernet", 0.35)])
def test_the_shipped_models_map_a_scene_that_they_never_saw(model, least):
    assert (
        evaluate(predict(EXAMPLE, model=model), REFERENCE, classes=ROOT / "examples/four_classes.csv")["miou"] > least
    )


def test_the_shipped_cards_give_credit_and_limits_and_name_no_folder():
    shipped = [model for model in models() if model["weights"]]
    assert len(shipped) == 3 and sum(model["bytes"] for model in shipped) < 42e6
    assert all(all(model["about"].values()) and '"/' not in str(model["recipe"]).replace("'", '"') for model in shipped)


def test_the_wheel_predicts_outside_the_checkout():
    for name in ("rsseg_cli", "models", "weights"):
        shutil.copytree(ROOT / name, f"source/{name}")
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, "source")
    script(sys.executable, "-m", "build", "--wheel", "--no-isolation", "--outdir", "dist", "source")
    with zipfile.ZipFile(next(Path("dist").iterdir())) as wheel:
        wheel.extractall("site")
        names = set(wheel.namelist())
    assert {name.split("/")[0] for name in names if "dist-info" not in name} == {
        "rsseg_cli",
        "rsseg_models",
        "rsseg_weights",
    }
    assert {str(path.relative_to(ROOT)) for path in (ROOT / "rsseg_cli").rglob("*.*") if path.suffix != ".pyc"} <= names
    done = run("predict", EXAMPLE, "--model", "cfenet-lite", "--debug", env=os.environ | {"PYTHONPATH": "site"})
    assert done.returncode == 0 and load(done.stdout.strip()).shape == (1024, 1024)


def test_another_programs_proj_data_is_not_used(pixelwise):
    Path("postgis").mkdir()
    Path("postgis/proj.db").touch()
    done = run(
        "predict",
        EXAMPLE,
        "--model",
        pixelwise,
        "-o",
        "out.tif",
        env=os.environ | dict.fromkeys(["PROJ_LIB", "PROJ_DATA"], "postgis"),
    )
    assert done.returncode == 0, done.stderr
    assert header("out.tif", "crs") == "EPSG:26918"


def test_the_table_of_faults_names_tests_that_exist():
    table, sources = (
        (ROOT / "tests/README.md").read_text(),
        "".join(path.read_text() for path in (ROOT / "tests").glob("test_*.py")),
    )
    assert re.findall(r"(?m)^\| (\d+) \|.*`test_", table) == [str(n) for n in range(1, 40)]
    assert [name for name in re.findall(r"`(test_\w+)`", table) if f"def {name}(" not in sources] == []
