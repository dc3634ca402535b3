"""The classes of a run."""

from collections.abc import Mapping, Sequence

import numpy as np

from rsseg_cli.console import log
from rsseg_cli.errors import RssegError
from rsseg_cli.labels.pairing import some
from rsseg_cli.labels.survey import survey
from rsseg_cli.labels.table import ClassTable
from rsseg_cli.legend import Legend, name_key
from rsseg_cli.training.chips import HELD_OUT, TRAINING, Chip, census, number


def settle(
    chips: Sequence[Chip], tables: Sequence[ClassTable | None], background: bool, command: str
) -> tuple[Legend, np.ndarray]:
    """The legend, and the sets of classes that the chips' targets now refer to."""
    surveys = {
        source: survey(census([chip for chip in chips if chip.example.source == source]), table, background=background)
        for source, table in enumerate(tables)
    }
    legend = surveys[0].legend
    if any([c.code for c in other.legend] != [c.code for c in legend] for other in surveys.values()):
        raise RssegError("The recipe's sources have different classes. Give each a class table with the same rows.")
    used = {position for one in surveys.values() for positions in one.classes.values() for position in positions}
    if len(used) < 2:
        if background or not used:
            raise RssegError(f"{chips[0].example.labels.name} gives fewer than two classes on this imagery.")
        raise RssegError(
            f"{chips[0].example.labels.name} has one class only, so say what the other ground is.\n"
            f"If all of it is background:\n  {command} --unlabelled background\n"
            f"If only some ground is fully labelled, draw polygons round that:\n  {command} --aoi labelled.gpkg"
        )
    return legend, number(chips, surveys)


def by_row(values: Mapping[str, float], legend: Legend, setting: str) -> dict[int, float]:
    """A recipe's values for named classes, by their rows of the targets."""
    rows = {name_key(category.name): row for row, category in enumerate(legend, 1)}
    if unknown := [name for name in values if name_key(name) not in rows]:
        raise RssegError(f"{setting} names {some(unknown)}, but the classes are {some([c.name for c in legend])}.")
    return dict(sorted((rows[name_key(name)], value) for name, value in values.items()))


def announce(chips: Sequence[Chip], legend: Legend, sets: np.ndarray) -> None:
    """Show the pixels of each class before training starts."""
    training, held = (
        sum(np.bincount(chip.target[chip.state == state], minlength=len(sets)) for chip in chips)
        + np.zeros(len(sets), int)
        for state in (TRAINING, HELD_OUT)
    )
    names = [" or ".join(legend[k].name for k in np.flatnonzero(row)) for row in sets]
    width = max(5, *map(len, names))
    log.info("%s  %15s  %17s", "class".ljust(width), "training pixels", "validation pixels")
    for row in range(1, len(sets)):
        log.info("%s  %15s  %17s", names[row].ljust(width), f"{training[row]:,}", f"{held[row]:,}")
    for row, category in enumerate(legend, 1):
        if not training[sets[:, row - 1]].any():
            log.warning("%s has no training pixels, so the model cannot learn it.", category.name)
        elif not held[row]:
            log.warning("%s has too few labels to validate. Draw it in more places.", category.name)
