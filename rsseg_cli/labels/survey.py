"""From the values found in a data set's labels to its classes, decided once for all of its files."""

from collections.abc import Collection
from dataclasses import dataclass

from rsseg_cli.errors import RssegError, UsageError
from rsseg_cli.labels.label import Label
from rsseg_cli.labels.pairing import some
from rsseg_cli.labels.table import ClassTable, Side
from rsseg_cli.legend import MAX_CLASSES, Category, Legend, default_colour, name_key

BACKGROUND = Label(0, "background", "#d9d9d9")


@dataclass(frozen=True)
class Survey:
    legend: Legend
    classes: dict[Label, tuple[int, ...]]  # each label's positions in the legend; none if it is unlabelled

    @property
    def examples(self) -> dict[int, Label]:
        """The most telling label of each class, by its position."""
        ranked = sorted(self.classes, key=lambda label: (not label.void, bool(label.name)))
        return {self.classes[label][0]: label for label in ranked if self.classes[label]}


def means_background(unlabelled: str | None, aoi: object) -> bool:
    """Whether ground without a label is a class. An area of interest is fully labelled unless the user says not."""
    if unlabelled not in (None, "ignore", "background"):
        raise UsageError(f"--unlabelled must be ignore or background, not {unlabelled!r}.")
    return unlabelled == "background" or (unlabelled is None and bool(aoi))


def is_unlabelled(label: Label, found: Collection[Label]) -> bool:
    """Nodata; or 255, unless it is the foreground of a 0/255 mask; or black among several colours."""
    if label.void or label.name:
        return label.void
    if label.code == 255:
        painted = any(other.code is None for other in found)
        return not painted and bool({other.code for other in found} - {0, 255})
    return label.colour == "#000000" and len(found) > 2 and any(other.code is None for other in found)


def survey(found: Collection[Label], table: ClassTable | None, *, background: bool, side: Side = "ref") -> Survey:
    """With `background`, unlabelled ground is the class BACKGROUND."""
    if table:
        return _by_table(found, table, background, side)
    labels = [label for label in found if not is_unlabelled(label, found) and label != BACKGROUND]
    if len(labels) > 4 * MAX_CLASSES or len({label.code for label in labels}) > MAX_CLASSES:
        raise RssegError(f"The labels hold over {MAX_CLASSES} values. Are they imagery, or saved as JPEG?")
    # One palette index may mean different colours in different files, so then the colours decide.
    painted = any(label.code is None and label.colour for label in labels)
    painted |= len({(label.code, label.colour) for label in labels if label.colour and not label.name}) > len(
        {label.code for label in labels if label.colour and not label.name}
    )

    def identity(label: Label) -> int | str:
        if painted and label.colour:
            return label.colour
        return name_key(label.name or "") if label.code is None else label.code

    groups = {identity(label): label for label in sorted(labels, key=lambda label: (bool(label.name), str(label)))}
    codes = {key: key for key in groups if isinstance(key, int)}
    unnumbered = sorted(key for key in groups if isinstance(key, str))
    numbers = codes | {key: code for code, key in enumerate(unnumbered, max(codes, default=0) + 1)}
    if len(numbers) > MAX_CLASSES:
        raise RssegError(f"The labels hold over {MAX_CLASSES} colours. Are they imagery, or saved as JPEG?")
    legend = {0: Category(0, "background", str(BACKGROUND.colour))} if background else {}
    for key, label in groups.items():
        name = label.name or (key if isinstance(key, str) else str(key))
        code = numbers[key]
        legend.setdefault(code, Category(code, name, label.colour or default_colour(code, name)))
    order = sorted(legend)
    classes: dict[Label, tuple[int, ...]] = dict.fromkeys([*found, BACKGROUND], (0,) if background else ())
    classes |= {label: (order.index(numbers[identity(label)]),) for label in labels}
    return Survey(tuple(legend[code] for code in order), classes)


def _by_table(found: Collection[Label], table: ClassTable, background: bool, side: Side) -> Survey:
    legend = table.legend
    classes = {label: table.classes_of(label, side) for label in found}
    unknown = [label for label in found if not classes[label] and not is_unlabelled(label, found)]
    unknown = [label for label in unknown if label.colour != "#000000" and label != BACKGROUND]
    # A `ref` column says exactly what counts, so whatever it leaves out is unlabelled.
    complete = side == "ref" and side in table.listed and any(table.listing(label, side) for label in found)
    holder = "map holds" if side == "pred" else "labels hold"
    if unknown and not complete:
        column = f" under `{side}`" * (side in table.listed)
        values = some(sorted(map(str, unknown)), 12)
        raise RssegError(f"The {holder} values that {table.name} does not list{column}: {values}.")
    if table.is_foreign_to([label for label in found if not label.void and label != BACKGROUND], side):
        raise RssegError(
            f"The {holder} other classes than {table.name}, and their codes differ. "
            f"Add a column `{side}` that lists the codes of each class."
        )
    rest: tuple[int, ...] = ()
    if background and not (rest := table.classes_of(BACKGROUND, "ref")):
        if any(category.code == 0 for category in legend):
            raise RssegError(f"{table.name} uses code 0, but not for the background. Add a class named background.")
        legend, rest = (*legend, Category(0, "background", str(BACKGROUND.colour))), (len(legend),)
    return Survey(legend, {label: positions or rest for label, positions in (classes | {BACKGROUND: rest}).items()})
