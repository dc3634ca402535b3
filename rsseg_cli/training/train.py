"""`train`: from imagery and labels to a model file."""

import logging
import shlex
import time
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any, Unpack

from rsseg_cli.console import log
from rsseg_cli.devices import keep_freed_memory
from rsseg_cli.errors import RssegError, UsageError
from rsseg_cli.labels.pairing import open_area
from rsseg_cli.labels.survey import means_background
from rsseg_cli.labels.table import BENCHMARKS, ClassTable, load_table
from rsseg_cli.modelfile import catalogue
from rsseg_cli.modelfile.store import Model
from rsseg_cli.outputs import fingerprint, finished, mark_in_text, pictures, protect, workshop
from rsseg_cli.raster.layer import Reading, ReadingOptions
from rsseg_cli.raster.sources import Inputs
from rsseg_cli.training import choices, start
from rsseg_cli.training.examples import Example, gather
from rsseg_cli.training.fitting import fit
from rsseg_cli.training.ground import prepare
from rsseg_cli.training.recipe import Recipe, load_recipe
from rsseg_cli.training.team import assemble


def train(
    images: Inputs,
    labels: Inputs,
    output: str | Path,
    *,
    model: str | Path | None = None,
    init: str | None = None,
    settings: Mapping[str, Any] | None = None,
    classes: str | Path | None = None,
    field: str | None = None,
    unlabelled: str | None = None,
    aoi: str | Path | None = None,
    val: tuple[Inputs, Inputs] | None = None,
    combo: str | None = None,
    res: float | str | None = None,
    window: int | None = None,
    device: str = "auto",
    minutes: float | None = None,
    epochs: int | None = None,
    recipe: str | Path | None = None,
    seed: int | None = None,
    overwrite: bool = False,
    **imagery: Unpack[ReadingOptions],
) -> Path:
    """Train a model and write it to `output`, with a plot and a picture beside it. Returns the model's path."""
    began, path, reading = time.monotonic(), Path(output), Reading(**imagery)
    if path.suffix != ".safetensors":
        raise UsageError(f"-o {output} must end in .safetensors.")
    for picture in pictures(path):
        if picture.exists() and not (overwrite or mark_in_text(picture)):
            raise RssegError(f"{picture} exists, and rsseg did not make it. --overwrite replaces it.")
    options = {"model": model and str(model), "init": init, "combo": combo, "res": res, "window": window}
    plan, folder = load_recipe(recipe, options | {"minutes": minutes, "epochs": epochs, "seed": seed}, settings or {})
    background = means_background(unlabelled, aoi)
    keep_freed_memory(2000)
    with assemble(device) as team, ExitStack() as stack:
        if not team.leads:
            stack.callback(log.setLevel, log.level)
            log.setLevel(logging.ERROR)
        on_gpu = team.device.type != "cpu"
        plan, parent = choices.origin(plan, on_gpu)
        teacher = catalogue.load(plan.teacher) if plan.teacher else None
        if plan.init == "teacher" and not (parent := teacher):
            raise UsageError("--init teacher needs --set teacher=MODEL.")
        named = [
            classes or (d.classes if d.classes in (None, *BENCHMARKS) else folder / str(d.classes)) for d in plan.data
        ]
        tables = [load_table(name) if name else None for name in named]
        examples = [
            example
            for source, data in enumerate(plan.data)
            for example in gather(source, data, images, labels, reading, field, "train" if val else "split")
        ]
        examples += gather(0, plan.data[0], *val, reading, field, "val") if val else []
        plan = choices.for_imagery(plan, examples)
        area = open_area(aoi)
        mark = _fingerprint(
            plan,
            examples,
            tables,
            field,
            background,
            area and area.stamp,
            parent and parent.digest,
            teacher and teacher.digest,
            team.size,
        )
        protect([other.path for other in (parent, teacher) if other], [path])
        shop = stack.enter_context(workshop(path, mark, afresh=overwrite)) if team.leads else None
        if not team.agree(team.leads and finished(path, mark, _read_fingerprint, overwrite)):
            command = shlex.join(
                ["rsseg", "train", str(images), str(labels), "-o", str(path), *(["--field", field] if field else [])]
            )
            ground = prepare(examples, plan, tables, area, background, command)
            plan = choices.for_chips(plan, max(min(chip.box.shape) for chip in ground.chips), on_gpu)
            network, started_from = start.begin(plan, ground.legend, parent)
            log.info(
                "Training %s from %s on %s, on %s.",
                plan.model,
                started_from,
                ",".join(plan.channels or ()),
                team.device,
            )
            checkpoint = team.agree(shop.kept / "checkpoint.safetensors" if shop else Path())
            trainer, validation = fit(network, ground, plan, team, parent, teacher, checkpoint, began)
            if shop:
                from rsseg_cli.training.finishing import finish

                finish(shop.drafts / path.name, mark, trainer, validation, ground, started_from)
    if team.leads:
        for data, table in zip(plan.data, named, strict=True):
            if data.test:
                from rsseg_cli.training.trial import run_trial

                run_trial(path, data, plan.scoring, images, labels, table, reading, device, overwrite)
        log.info("\nSee %s and %s. Next:", *pictures(path))
        scene = str(images) if isinstance(images, str | Path) and not plan.data[0].images else examples[0].scene.name
        words = [scene, "--model", str(path), *reading.as_options(), "-o", f"{path.stem}_maps/"]
        log.info("  rsseg predict %s", shlex.join(words))
    return path


def _fingerprint(plan: Recipe, examples: Sequence[Example], tables: Sequence[ClassTable | None], *rest: object) -> str:
    return fingerprint(
        plan.model_dump(exclude={"about", "scoring"}),
        [(e.scene.identity, e.scene.pixel_size, e.labels.stamp, e.use) for e in examples],
        [table and table.identity for table in tables],
        rest,
    )


def _read_fingerprint(path: Path) -> str | None:
    return Model.open(path).metadata.get("rsseg/fingerprint")
