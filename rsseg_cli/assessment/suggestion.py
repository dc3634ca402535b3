"""A class table to start from, for legends that do not match."""

import csv
import io
from collections.abc import Collection

import numpy as np

from rsseg_cli.assessment.pairs import Tally
from rsseg_cli.assessment.text import as_cell
from rsseg_cli.labels.label import Label
from rsseg_cli.labels.survey import BACKGROUND, survey


def guessed_table(tally: Tally, claimed_labels: Collection[Label]) -> str:
    """Advice with a table, in which each class of the map joins the one that it mostly lies on."""
    found = {truth for truth, _ in tally}
    truths = survey(found, None, background=BACKGROUND in found)
    claims = survey(claimed_labels, None, background=False)
    if len(truths.legend) < 2:
        return "The reference has one class only. If all other ground is not of it, add --unlabelled background."
    counts = np.zeros((len(truths.legend), len(claims.legend)))
    for (truth, claimed), pixels in tally.items():
        if claimed and truths.classes[truth] and claims.classes[claimed]:
            counts[truths.classes[truth], claims.classes[claimed]] += pixels
    best = (counts / np.maximum(1, counts.sum(1, keepdims=True) + counts.sum(0) - counts)).argmax(0)
    ours, theirs = claims.examples, truths.examples
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(["code", "name", "pred", "ref"])
    for row, category in enumerate(truths.legend):
        joining = [column for column, chosen in enumerate(best) if chosen == row]
        name = category.name if category.named or not joining else " + ".join(claims.legend[n].name for n in joining)
        writer.writerow(
            [category.code, as_cell(name), " ".join(_written(ours[n]) for n in joining), _written(theirs[row])]
        )
    return f"Correct this guess at a class table, and pass it with --classes:\n{text.getvalue().rstrip()}"


def _written(label: Label) -> str:
    return as_cell(str(label)) if label.code is None else str(label.code)
