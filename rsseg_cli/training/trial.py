"""The end of a recipe with test scenes: they are mapped and scored, as `predict` and `evaluate` would."""

import json
from dataclasses import asdict
from pathlib import Path

from rsseg_cli.assessment.evaluate import evaluate
from rsseg_cli.assessment.text import summary
from rsseg_cli.console import log
from rsseg_cli.inference.predict import predict
from rsseg_cli.labels.pairing import open_labels, partners
from rsseg_cli.raster.layer import Reading
from rsseg_cli.raster.sources import Inputs
from rsseg_cli.training.examples import below, named, scenes_of
from rsseg_cli.training.recipe import Data, Scoring


def run_trial(
    model: Path,
    data: Data,
    scoring: Scoring,
    images: Inputs,
    labels: Inputs,
    classes: str | Path | None,
    reading: Reading,
    device: str,
    overwrite: bool,
) -> None:
    """Without TTA, and with the recipe's. Maps and scores.json go into MODEL_test/TTA/."""
    scenes, reading = scenes_of(data, images, reading)
    if not (scenes := [scene for scene in scenes if named(scene, data.test)]):
        log.warning("None of the test scenes of %s is there, so none is scored.", data.name)
        return
    references = [one.path for one in open_labels(below(labels, data.labels), None)]
    chosen = partners([scene.name for scene in scenes], [scene.stem for scene in scenes], references)
    paths = [layer.file.path for scene in scenes for layer in scene.layers]
    for tta in dict.fromkeys(["none", scoring.tta]):
        folder = model.with_name(f"{model.stem}_test") / tta
        maps = predict(paths, f"{folder}/", model=model, tta=tta, device=device, overwrite=overwrite, **asdict(reading))
        result = evaluate(
            maps, [references[n] for n in chosen], classes=classes, exclude=scoring.exclude, erode=scoring.erode
        )
        (folder / "scores.json").write_text(json.dumps(result, indent=2), encoding="utf-8")
        log.info(
            "\nScores on the test scenes of %s, also in %s:\n%s", data.name, folder / "scores.json", summary(result)
        )
