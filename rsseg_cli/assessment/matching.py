"""Which class of the map is which class of the reference."""

import csv
import io
from collections.abc import Collection
from dataclasses import dataclass
from itertools import count
from pathlib import Path

import numpy as np

from rsseg_cli.assessment.pairs import Tally
from rsseg_cli.assessment.scores import scores
from rsseg_cli.assessment.text import as_cell
from rsseg_cli.console import log
from rsseg_cli.errors import RssegError
from rsseg_cli.labels.label import Label
from rsseg_cli.labels.pairing import some
from rsseg_cli.labels.survey import Survey, survey
from rsseg_cli.labels.table import ClassTable
from rsseg_cli.legend import MAX_CLASSES, Category, Legend, name_key

_FAR_HIGHER = 0.3  # the gain in a class's IoU that makes a relabelling suspect
_ENOUGH = 30  # pixels; on fewer, anything can happen by chance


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
    reference = survey(truths, table, background=background)
    prediction = survey(claims, table, background=False, side="pred")
    if not table:
        matching = _joined(reference, prediction, tally)
    else:
        matching = Matching(
            reference.legend, reference.classes, prediction.classes, f"the table {Path(table.name).name}"
        )
        _check_table(table, prediction, claims, tally)
    if matching.by != "name" and not (table and table.listed):
        _check_plausible(matching, tally)
    return matching


def _check_table(table: ClassTable, prediction: Survey, claims: set[Label], tally: Tally) -> None:
    if torn := [label for label in claims if len(prediction.classes[label]) > 1]:
        raise RssegError(f"{table.name} lists {torn[0]} under `pred` for several classes.")
    codes = {name_key(category.name): category.code for category in table.legend}
    named = {name_key(label.name): label.code for label in claims if label.name}
    # A class that the table does not name goes by its code, which is safe only if the two number alike.
    renumbered = any(codes.get(name, code) != code for name, code in named.items())
    if "pred" not in table.listed and renumbered and not named.keys() <= codes.keys():
        raise _mismatch(f"The map's classes are not those of {table.name}", tally)


def _joined(reference: Survey, prediction: Survey, tally: Tally) -> Matching:
    ours, theirs = _labels_by_class(prediction), _labels_by_class(reference)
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
            raise _mismatch("One side has only names or colours for its classes, and the other only codes", tally)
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
        raise _mismatch(
            f"The legends differ: only the reference has {some(strangers)}, and only the map {some(unmatched)}", tally
        )
    if strangers:
        log.warning("The map has no class %s, so that counts as wrong wherever it lies.", some(strangers))
    if len(legend) > MAX_CLASSES:
        raise _mismatch(f"The two sides have over {MAX_CLASSES} classes between them", tally)
    order = sorted(range(len(legend)), key=lambda n: legend[n].code)
    return Matching(
        tuple(legend[n] for n in order),
        {label: tuple(order.index(positions[n]) for n in found) for label, found in reference.classes.items()},
        {label: tuple(map(order.index, found)) for label, found in prediction.classes.items()},
        " and ".join(sorted(ways)) or "code",
    )


def _labels_by_class(side: Survey) -> dict[int, Label]:
    return {
        found[0]: label
        for label, found in sorted(side.classes.items(), key=lambda item: (not item[0].void, bool(item[0].name)))
        if found
    }


def _check_plausible(matching: Matching, tally: Tally) -> None:
    """Refuse where swapping the map's codes round would score far higher. A poor map gains nothing by that."""
    counts = matching.confusion(tally)[:, :-1]
    truth, claimed = counts.sum(1), counts.sum(0)
    iou = counts / np.maximum(1, truth[:, None] + claimed - counts)
    partner: dict[int, int] = {}
    for row, column in zip(*np.unravel_index(np.argsort(-iou - 1e-9 * np.eye(len(iou)), None), iou.shape), strict=True):
        if row not in partner and column not in partner.values():
            partner[row] = column
    swapped = counts[:, [partner[row] for row in range(len(iou))]]
    gainers = [row for row, column in partner.items() if iou[row, column] > iou[row, row] + _FAR_HIGHER]
    foreign = any(not claimed[row] and not truth[partner[row]] and iou[row, partner[row]] > 0.5 for row in gainers)
    before, after = scores(counts, matching.legend), scores(swapped, matching.legend)
    if (
        counts.sum() >= _ENOUGH
        and (len(gainers) > 1 or foreign)
        and (after["kappa"] or 0) > 0.3
        and after["miou"] > before["miou"] + 0.15
    ):
        gain = f"mean IoU {100 * before['miou']:.0f}, but {100 * after['miou']:.0f} with the map's classes relabelled"
        raise _mismatch(f"Matched by {matching.by}, the legends do not seem to mean the same: {gain}", tally)


def _mismatch(cause: str, tally: Tally) -> RssegError:
    """An error with a table to start from, in which each class of the map joins the one that it mostly lies on."""
    truths = survey({truth for truth, _ in tally}, None, background=False)
    claims = survey({claimed for _, claimed in tally if claimed}, None, background=False)
    counts = np.zeros((len(truths.legend), len(claims.legend)))
    for (truth, claimed), pixels in tally.items():
        if claimed and truths.classes[truth] and claims.classes[claimed]:
            counts[truths.classes[truth], claims.classes[claimed]] += pixels
    best = (
        (counts / np.maximum(1, counts.sum(1, keepdims=True) + counts.sum(0) - counts)).argmax(0) if counts.size else []
    )
    ours, theirs = _labels_by_class(claims), _labels_by_class(truths)
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(["code", "name", "pred", "ref"])
    for row, category in enumerate(truths.legend):
        joining = [column for column, chosen in enumerate(best) if chosen == row]
        name = category.name if category.named or not joining else " + ".join(claims.legend[n].name for n in joining)
        writer.writerow(
            [category.code, as_cell(name), " ".join(_written(ours[n]) for n in joining), _written(theirs[row])]
        )
    return RssegError(
        f"{cause}. Correct this guess at a class table, and pass it with --classes:\n{text.getvalue().rstrip()}"
    )


def _written(label: Label) -> str:
    return as_cell(str(label)) if label.code is None else str(label.code)
