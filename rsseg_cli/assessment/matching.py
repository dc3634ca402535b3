"""Which class of the map is which class of the reference."""

from collections.abc import Collection
from dataclasses import dataclass
from itertools import count
from pathlib import Path

import numpy as np

from rsseg_cli.assessment.pairs import Tally
from rsseg_cli.assessment.scores import scores
from rsseg_cli.assessment.suggestion import guessed_table
from rsseg_cli.console import log
from rsseg_cli.errors import RssegError
from rsseg_cli.labels.label import Label
from rsseg_cli.labels.pairing import some
from rsseg_cli.labels.survey import Survey, survey
from rsseg_cli.labels.table import ClassTable
from rsseg_cli.legend import MAX_CLASSES, Category, Legend, name_key

_FAR_HIGHER = 0.3  # the gain in a class's IoU that makes a relabelling suspect
_ENOUGH = 30  # pixels; on fewer, anything can happen by chance
_CHANCE = 0.05  # kappa


class _Mismatch(Exception):
    """Why two legends cannot be joined without a table."""


@dataclass(frozen=True)
class Matching:
    legend: Legend
    truth: dict[Label, tuple[int, ...]]  # positions in the legend; none where it is not scored
    claimed: dict[Label, tuple[int, ...]]  # none where it is no prediction
    by: str

    def place(self, truth: Label, claimed: Label | None) -> tuple[int, int] | None:
        """The row and column. A reference that allows several classes counts as the predicted one if it can."""
        rows, columns = self.truth[truth], (self.claimed[claimed] if claimed else ()) or (len(self.legend),)
        return (columns[0] if columns[0] in rows else rows[0], columns[0]) if rows else None

    def confusion(self, tally: Tally) -> np.ndarray:
        """The last column holds pixels with no prediction."""
        counts = np.zeros((len(self.legend), len(self.legend) + 1), np.int64)
        for labels, pixels in tally.items():
            if place := self.place(*labels):
                counts[place] += pixels
        return counts


def match(tally: Tally, declared: Collection[Label], table: ClassTable | None, background: bool) -> Matching:
    """`declared` holds the classes that the maps name, whether or not they use them."""
    truths, claims = {truth for truth, _ in tally}, {*declared, *(claimed for _, claimed in tally if claimed)}
    try:
        if table and table.is_foreign_to(claims, "pred"):
            raise _Mismatch(f"The map's classes are not those of {table.name}")
        reference = survey(truths, table, background=background)
        prediction = survey(claims, table, background=False, side="pred")
        matching = _by_table(reference, prediction, table) if table else _joined(reference, prediction)
        counts = matching.confusion(tally)[:, :-1]
        if table and table.listed:  # The user has said what goes with what, and must be able to insist.
            _warn_if_implausible(counts, matching.legend, table)
        elif matching.by != "name" and (gain := _gain_by_relabelling(counts, matching.legend)):
            raise _Mismatch(f"Matched by {matching.by}, the legends do not seem to mean the same: {gain}")
    except _Mismatch as cause:
        raise RssegError(f"{cause}. {guessed_table(tally, claims)}") from None
    return matching


def _by_table(reference: Survey, prediction: Survey, table: ClassTable) -> Matching:
    if torn := [label for label, classes in prediction.classes.items() if len(classes) > 1]:
        raise RssegError(f"{table.name} lists {torn[0]} under `pred` for several classes.")
    return Matching(reference.legend, reference.classes, prediction.classes, f"the table {Path(table.name).name}")


def _joined(reference: Survey, prediction: Survey) -> Matching:
    ours, theirs = prediction.examples, reference.examples
    has_names = any(category.named for category in prediction.legend)
    painted = any(label.code is None and label.colour for label in [*ours.values(), *theirs.values()])

    def key(label: Label, by: str) -> object:
        return name_key(label.name or "") if by == "name" else label.colour if by == "colour" else label.code

    legend, positions, ways, strangers = list(prediction.legend), {}, set(), []
    for position, category in enumerate(reference.legend):
        label = theirs.get(position, Label(category.code))
        by = "name" if label.name and has_names else "colour" if painted else "code"
        partner = next((n for n, other in ours.items() if key(other, by) == key(label, by)), None)
        if label.name == "background" and partner is None:
            partner = next((n for n, other in ours.items() if other.code == 0), None)
        elif key(label, by) is None:
            raise _Mismatch("One side has only names or colours for its classes, and the other only codes")
        else:
            ways.add(by)
        if partner is None:
            partner, codes = len(legend), {known.code for known in legend}
            code = category.code if category.code not in codes else next(n for n in count(max(codes)) if n not in codes)
            legend.append(Category(code, category.name, category.colour))
            strangers += [category.name] * (by != "code")
        elif category.named and not legend[partner].named:
            legend[partner] = Category(legend[partner].code, category.name, category.colour)
        positions[position] = partner
    unmatched = [legend[n].name for n in ours if n not in positions.values()]
    if strangers and unmatched:
        raise _Mismatch(
            f"The legends differ: only the reference has {some(strangers)}, and only the map {some(unmatched)}"
        )
    if strangers:
        log.warning("The map has no class %s, so that counts as wrong wherever it lies.", some(strangers))
    if len(legend) > MAX_CLASSES:
        raise _Mismatch(f"The two sides have over {MAX_CLASSES} classes between them")
    order = sorted(range(len(legend)), key=lambda n: legend[n].code)
    return Matching(
        tuple(legend[n] for n in order),
        {label: tuple(order.index(positions[n]) for n in found) for label, found in reference.classes.items()},
        {label: tuple(map(order.index, found)) for label, found in prediction.classes.items()},
        " and ".join(sorted(ways)) or "code",
    )


def _warn_if_implausible(counts: np.ndarray, legend: Legend, table: ClassTable) -> None:
    kappa = scores(counts, legend)["kappa"] if counts.sum() >= _ENOUGH and np.count_nonzero(counts.sum(1)) > 1 else None
    chance = kappa is not None and kappa < _CHANCE and "the map does no better than chance"
    if sign := _gain_by_relabelling(counts, legend) or chance:
        log.warning(
            "%s may not fit these files: %s. `pred` must list the map's values, and `ref` the reference's.",
            *(table.name, sign),
        )


def _gain_by_relabelling(counts: np.ndarray, legend: Legend) -> str | None:
    """In words, where swapping the map's codes round would score far higher. A poor map gains nothing by that."""
    truth, claimed = counts.sum(1), counts.sum(0)
    iou = counts / np.maximum(1, truth[:, None] + claimed - counts)
    partner: dict[int, int] = {}
    for row, column in zip(*np.unravel_index(np.argsort(-iou - 1e-9 * np.eye(len(iou)), None), iou.shape), strict=True):
        if row not in partner and column not in partner.values():
            partner[row] = column
    swapped = counts[:, [partner[row] for row in range(len(iou))]]
    gainers = [row for row, column in partner.items() if iou[row, column] > iou[row, row] + _FAR_HIGHER]
    foreign = any(not claimed[row] and not truth[partner[row]] and iou[row, partner[row]] > 0.5 for row in gainers)
    before, after = scores(counts, legend), scores(swapped, legend)
    if (
        counts.sum() >= _ENOUGH
        and (len(gainers) > 1 or foreign)
        and (after["kappa"] or 0) > 0.3
        and after["miou"] > before["miou"] + 0.15
    ):
        return f"mean IoU {100 * before['miou']:.0f}, but {100 * after['miou']:.0f} with the map's classes relabelled"
    return None
