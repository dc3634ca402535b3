"""Putting a run together from its ground, its network and its teacher, and running it."""

import math
import time
from functools import cache
from pathlib import Path

import numpy as np
from rsseg_models import Network, cost

from rsseg_cli.assessment.scores import scores
from rsseg_cli.errors import RssegError
from rsseg_cli.modelfile.network import load_network
from rsseg_cli.modelfile.store import Model
from rsseg_cli.training import start, teaching
from rsseg_cli.training.batches import Batches
from rsseg_cli.training.chips import TRAINING
from rsseg_cli.training.choices import is_coarse
from rsseg_cli.training.classes import by_row
from rsseg_cli.training.ground import Ground
from rsseg_cli.training.guessing import guess
from rsseg_cli.training.loop import Trainer
from rsseg_cli.training.recipe import Recipe
from rsseg_cli.training.sampling import Sampler
from rsseg_cli.training.team import Team
from rsseg_cli.training.validation import Validation
from rsseg_cli.training.views import Forward

_WATCHED_VIEWS = 64


def fit(
    network: Network,
    ground: Ground,
    plan: Recipe,
    team: Team,
    parent: Model | None,
    teacher: Model | None,
    checkpoint: Path,
    began: float,
) -> tuple[Trainer, Validation]:
    assert plan.window and plan.batch
    validation = Validation(ground.chips, ground.sets, ground.channels, network.multiple)
    if not validation.views:
        raise RssegError("The validation labels cover no valid pixel of their imagery.")
    guide = None
    if teacher:
        if [c.name for c in teacher.card.classes] != [c.name for c in ground.legend]:
            raise RssegError(f"The teacher {plan.teacher} has other classes than these labels.")
        wise, channels = team.placed(load_network(teacher)), teacher.card.channels
        forward, lean = team.forward(wise), np.zeros((len(ground.legend), 1, 1), "float32")
        for row, amount in by_row(plan.lean, ground.legend, "lean").items():
            lean[row - 1] = amount
        taught = [chip for chip in ground.chips if plan.data[chip.example.source].taught]
        teaching.narrow(taught, ground.sets, lambda x: forward(x) + lean, channels, wise.multiple)
        guide = (wise, channels) if plan.distil else None
    labelled = sum(np.count_nonzero(chip.target[chip.state == TRAINING]) for chip in ground.chips)  # before guesses
    sets = (
        guess(ground.chips, ground.sets, ground.channels, _opinion(plan, parent, team)) if plan.guess else ground.sets
    )
    sampler = Sampler(ground.chips, plan, plan.window, team.device)
    batches = Batches(sampler, plan, ground.channels, ground.legend, plan.batch)
    trainer = Trainer(network, batches, sets, plan, team, guide)

    def validate() -> float:
        (counts,) = validation.run(team.forward(trainer.average), validation.of_first_source(_WATCHED_VIEWS)).values()
        return scores(counts, ground.legend)["miou"]

    per_epoch = math.ceil(labelled / (plan.window**2 * plan.batch * team.size))
    seconds = 60 * (plan.minutes or 0)
    left = seconds - (time.monotonic() - began) - _finishing_seconds(network)
    trainer.run(plan.steps or (plan.epochs and plan.epochs * per_epoch), max(left, seconds / 4), checkpoint, validate)
    return trainer, validation


def _opinion(plan: Recipe, parent: Model | None, team: Team) -> Forward | None:
    """The starting model with its own classes, on these bands. Of coarse imagery it knows nothing."""
    if not parent or is_coarse(plan.res):
        return None

    @cache  # Most runs guess nothing, and never build it.
    def built() -> Forward:
        return team.forward(team.placed(start.begin(plan, parent.card.classes, parent)[0]).eval())

    return lambda x: built()(x)


def _finishing_seconds(network: Network) -> float:
    """About what exporting, checking and scoring the model take on a laptop."""
    return 8 + cost.parameters(network) / 5e5
