"""`train`: from imagery and labels to a model file."""

import logging
import math
import shlex
import time
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any, Unpack

import numpy as np
import torch

from rsseg_cli.assessment.scores import scores
from rsseg_cli.console import log
from rsseg_cli.devices import keep_freed_memory
from rsseg_cli.errors import RssegError, UsageError
from rsseg_cli.labels.survey import means_background
from rsseg_cli.labels.table import BENCHMARKS, load_table
from rsseg_cli.modelfile import catalogue
from rsseg_cli.modelfile.network import load_network
from rsseg_cli.modelfile.store import Model
from rsseg_cli.outputs import fingerprint, finished, protect, workshop
from rsseg_cli.raster.layer import Reading, ReadingOptions
from rsseg_cli.raster.sources import Inputs
from rsseg_cli.spectral.table import RGB
from rsseg_cli.training import choices, start
from rsseg_cli.training import classes as training_classes
from rsseg_cli.training.batches import Batches, statistics
from rsseg_cli.training.chips import pack
from rsseg_cli.training.examples import gather
from rsseg_cli.training.loop import Trainer
from rsseg_cli.training.recipe import load_recipe
from rsseg_cli.training.sampling import Sampler
from rsseg_cli.training.split import hold_out
from rsseg_cli.training.team import assemble
from rsseg_cli.training.validation import Validation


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
        teacher = catalogue.load(plan.teacher) if plan.teacher not in (None, "self") else None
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
        area = None
        if aoi:
            from rsseg_cli.labels.vectors import Area

            area = Area(aoi)
        mark = fingerprint(
            plan.model_dump(exclude={"about"}),
            [(e.scene.identity, e.scene.pixel_size, e.labels.stamp, e.use) for e in examples],
            [
                table
                and (
                    table.legend,
                    {side: [sorted(map(str, keys)) for keys in rows] for side, rows in table.listed.items()},
                )
                for table in tables
            ],
            [field, background, area and area.stamp, parent and parent.digest, teacher and teacher.digest, team.size],
        )
        protect([other.path for other in (parent, teacher) if other], [path])
        checkpoint = Path()
        if team.leads:
            shop = stack.enter_context(workshop(path, mark, afresh=overwrite))
            checkpoint = shop.kept / "checkpoint.safetensors"
        if team.agree(
            team.leads and finished(path, mark, lambda p: Model.open(p).metadata.get("rsseg/fingerprint"), overwrite)
        ):
            return path

        names, units = plan.channels or (), choices.units_of(examples)
        chips = pack(examples, names, units, plan.res if isinstance(plan.res, float) else None, area, background)
        command = shlex.join(
            ["rsseg", "train", str(images), str(labels), "-o", str(path), *(["--field", field] if field else [])]
        )
        legend, sets = training_classes.settle(chips, tables, background, command)
        for source, data in enumerate(plan.data):
            own = [chip for chip in chips if chip.example.source == source]
            how = hold_out(own, len(sets), plan.val_share, plan.seed, background=background)
            log.info("Validating%s on %s.", f" {data.name}" * (len(plan.data) > 1), how)
        training_classes.announce(chips, legend, sets)
        plan = choices.for_chips(plan, max(min(chip.box.shape) for chip in chips), on_gpu)
        channels = statistics(chips, names, plan.optional)

        assert plan.model and plan.window and plan.batch
        torch.manual_seed(plan.seed)
        network, started_from = start.build(plan.model, len(names), len(legend), plan.settings), "random"
        if parent:
            weights, started_from = load_network(parent).state_dict(), f"{parent.path.stem} ({parent.digest[:12]})"
            start.adopt(
                network, plan.model, plan.settings, weights, (parent.card.names, names), (parent.card.classes, legend)
            )
        elif plan.init == "imagenet":
            weights, started_from = start.imagenet(network, plan.imagenet)
            start.adopt(network, plan.model, plan.settings, weights, (RGB, names), ((), legend))
        if teacher and [c.name for c in teacher.card.classes] != [c.name for c in legend]:
            raise RssegError(f"The teacher {plan.teacher} has other classes than these labels.")
        log.info("Training %s from %s on %s, on %s.", plan.model, started_from, ",".join(names), team.device)

        sampler = Sampler(chips, plan, plan.window, team.device)
        batches = Batches(sampler, plan, channels, legend, plan.batch)
        trainer = Trainer(
            network, batches, sets, plan, team, teacher and (load_network(teacher), teacher.card.channels)
        )
        validation = Validation(chips, sets, channels, network.multiple)
        if not validation.views:
            raise RssegError("The validation labels cover no valid pixel of their imagery.")

        def forward(x: np.ndarray) -> np.ndarray:
            with torch.no_grad(), team.autocast():
                x = torch.from_numpy(x).to(team.device, memory_format=torch.channels_last)
                return trainer.average.coarse(x).float().cpu().numpy()

        def validate() -> float:
            first = validation.views[0].chip.example.source
            views = [view for view in validation.views if view.chip.example.source == first]
            return scores(validation.run(forward, views[:: -(-len(views) // 64)])[first], legend)["miou"]

        per_step = plan.window**2 * plan.batch * team.size
        steps = plan.steps or (plan.epochs and plan.epochs * math.ceil(sampler.pixels / per_step))
        seconds = 60 * (plan.minutes or 0) - (time.monotonic() - began) - _finishing_seconds(network)
        trainer.run(steps, max(seconds, 15 * (plan.minutes or 0)), team.agree(checkpoint), validate)
        if team.leads:
            from rsseg_cli.training.finishing import finish

            finish(shop.drafts / path.name, mark, trainer, validation, legend, units, started_from, examples)
    return path


def _finishing_seconds(network: torch.nn.Module) -> float:
    """About what exporting, checking and scoring the model take on a laptop."""
    return 8 + sum(parameter.numel() for parameter in network.parameters()) / 5e5
