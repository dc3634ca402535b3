"""The labelled ground of a run: its classes, split for validation."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from rsseg_cli.console import log
from rsseg_cli.labels.table import ClassTable
from rsseg_cli.legend import Legend
from rsseg_cli.modelfile.card import Channel
from rsseg_cli.spectral.scaling import Units
from rsseg_cli.training import classes
from rsseg_cli.training.batches import statistics
from rsseg_cli.training.chips import Chip, pack
from rsseg_cli.training.choices import units_of
from rsseg_cli.training.examples import Example
from rsseg_cli.training.recipe import Recipe
from rsseg_cli.training.split import hold_out

if TYPE_CHECKING:
    from rsseg_cli.labels.vectors import Area


@dataclass(frozen=True)
class Ground:
    examples: Sequence[Example]
    chips: list[Chip]
    legend: Legend
    sets: np.ndarray  # for each row of the targets, the classes that it allows
    channels: tuple[Channel, ...]
    units: Units


def prepare(
    examples: Sequence[Example],
    plan: Recipe,
    tables: Sequence[ClassTable | None],
    area: "Area | None",
    background: bool,
    command: str,
) -> Ground:
    names, units = plan.channels or (), units_of(examples)
    chips = pack(examples, names, units, plan.res if isinstance(plan.res, float) else None, area, background)
    legend, sets = classes.settle(chips, tables, background, command)
    for source, data in enumerate(plan.data):
        own = [chip for chip in chips if chip.example.source == source]
        how = hold_out(own, len(sets), plan.val_share, plan.seed, background=background)
        log.info("Validating%s on %s.", f" {data.name}" * (len(plan.data) > 1), how)
    classes.announce(chips, legend, sets)
    return Ground(examples, chips, legend, sets, statistics(chips, names, plan.optional), units)
