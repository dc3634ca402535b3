"""The class table: which codes, colours and names on each side count as which class."""

import csv
import io
import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from rsseg_cli.errors import RssegError
from rsseg_cli.labels.label import Label
from rsseg_cli.legend import MAX_CLASSES, MAX_CODE, Category, Legend, default_colour, hex_colour, name_key

Side = Literal["pred", "ref"]
Key = int | str  # a code, a colour as #rrggbb, or a name's key

BENCHMARKS = ("isprs", "gid")
_MAX_BYTES = 2**20
_HEADINGS = {"color": "colour", "prediction": "pred", "reference": "ref"}


@dataclass(frozen=True)
class ClassTable:
    name: str
    legend: Legend
    listed: dict[Side, tuple[frozenset[Key], ...]]  # for each column that the table has, each class's keys
    benchmark: bool = False

    @property
    def identity(self) -> object:
        return self.legend, {side: [sorted(map(str, keys)) for keys in rows] for side, rows in self.listed.items()}

    def classes_of(self, label: Label, side: Side) -> tuple[int, ...]:
        """The positions of the classes that a label counts as. Several mean that it is one of those."""
        found = self.listing(label, side)
        for position, own in enumerate(self.legend):
            if label.name and name_key(label.name) == name_key(own.name) and position not in found:
                # It already is this class, as in a map that went through the table before.
                return (position,) if label.code == own.code or (label.code is None and not found) else found
        return found

    def is_foreign_to(self, labels: Iterable[Label], side: Side) -> bool:
        """Classes that the table does not name go by their code, which is safe only if the two number alike."""
        codes = {name_key(category.name): category.code for category in self.legend}
        named = {name_key(label.name): label.code for label in labels if label.name and label.code is not None}
        renumbered = any(codes.get(name, code) != code for name, code in named.items())
        return side not in self.listed and renumbered and not named.keys() <= codes.keys()

    def listing(self, label: Label, side: Side) -> tuple[int, ...]:
        """The rows that list a label, in this side's column or else by their own name, code and colour."""
        colour = label.colour
        if self.benchmark and colour:  # The archives hold off-palette colours, such as 252,255,0.
            colour = hex_colour(*(255 * (part > 127) for part in bytes.fromhex(colour[1:])))
        name = label.name and name_key(label.name)
        keys = [name, colour, label.code] if self.benchmark else [name, label.code, colour]
        if self.benchmark and colour and not name:
            keys = [colour]
        if side in self.listed:
            rows = self.listed[side]
        else:
            rows = tuple(frozenset({c.code, c.colour, name_key(c.name)}) for c in self.legend)
        for key in keys:
            if found := tuple(position for position, row in enumerate(rows) if key in row):
                return found
        return ()


def load_table(source: str | Path) -> ClassTable:
    benchmark = str(source).lower() in BENCHMARKS
    path = Path(__file__).with_name(f"{str(source).lower()}.csv") if benchmark else Path(source)
    if not path.is_file() or path.stat().st_size > _MAX_BYTES:
        raise RssegError(f"{source} is neither a CSV file of at most 1 MB nor one of: {', '.join(BENCHMARKS)}.")
    try:
        return parse_table(path.read_text(encoding="utf-8-sig"), str(source), benchmark)
    except UnicodeDecodeError as error:
        raise RssegError(f"{source} is not UTF-8 text. In a spreadsheet, save it as 'CSV UTF-8'.") from error
    except csv.Error as error:
        raise RssegError(f"{source} is not a CSV file: {error}.") from error


def parse_table(text: str, name: str, benchmark: bool = False) -> ClassTable:
    rows = _rows(text, name)
    if not 0 < len(rows) <= MAX_CLASSES:
        raise RssegError(f"{name} lists {len(rows)} classes; it must list 1 to {MAX_CLASSES}.")
    legend: list[Category] = []
    for line, row in rows:
        where = f"{name}, line {line}"
        code = _code(row["code"])
        if code is None:
            raise RssegError(f"{where}: the code {row['code']!r} is not a whole number from 0 to {MAX_CODE - 1}.")
        title = " ".join(row["name"].split())
        if not title or not title.isprintable():
            raise RssegError(f"{where}: class {code} needs a name in plain text.")
        if any(code == known.code or name_key(title) == name_key(known.name) for known in legend):
            raise RssegError(
                f"{where}: {code} or {title!r} stands twice. To merge classes, list their codes under `ref`."
            )
        colour = _colour(row["colour"]) if row.get("colour") else default_colour(len(legend), title)
        if not colour:
            raise RssegError(f"{where}: {row['colour']!r} is not a colour. Write it as #rrggbb.")
        legend.append(Category(code, title, colour))
    sides: list[Side] = ["pred", "ref"]
    listed = {
        side: tuple(_keys(row[side]) for _, row in rows) for side in sides if any(row.get(side) for _, row in rows)
    }
    return ClassTable(name, tuple(legend), listed, benchmark)


def _rows(text: str, name: str) -> list[tuple[int, dict[str, str]]]:
    """The numbered rows below the heading, which also shows the separator. Titles above it are passed over."""
    for separator in ",;\t|":
        reader = csv.reader(io.StringIO(text, newline=None), delimiter=separator, skipinitialspace=True)
        for cells in reader:
            heading = [_HEADINGS.get(word, word) for word in (cell.strip().lower() for cell in cells)]
            if not {"code", "name"} <= set(heading):
                continue
            if twice := [word for word in ("code", "name", "colour", "pred", "ref") if heading.count(word) > 1]:
                raise RssegError(f"{name} has two columns called {twice[0]!r}.")
            rows = []
            for body in reader:
                row = [cell.strip() for cell in body]
                if any(row[len(heading) :]):
                    raise RssegError(
                        f"{name}, line {reader.line_num} has more cells than the heading. Quote its lists."
                    )
                if any(row) and body != cells and not row[0].startswith("# "):
                    rows.append((reader.line_num, dict(zip(heading, row + [""] * len(heading), strict=False))))
            return rows
    raise RssegError(f"{name} has no heading with the columns `code` and `name`.")


def _code(text: str) -> int | None:
    found = re.fullmatch(r"\+?([0-9]{1,5})([.,]00?)?", text)
    return int(found[1]) if found and int(found[1]) < MAX_CODE else None


def _colour(text: str) -> str | None:
    if found := re.fullmatch(r"#?([0-9a-f]{6})|#([0-9a-f]{6})[0-9a-f]{2}", text.lower()):
        return f"#{found[1] or found[2]}"
    found = re.fullmatch(r"(?:rgb)?\(?([0-9]{1,3})[ ,;]+([0-9]{1,3})[ ,;]+([0-9]{1,3})\)?", text.lower())
    return hex_colour(*map(int, found.groups())) if found and max(map(int, found.groups())) < 256 else None


def _keys(cell: str) -> frozenset[Key]:
    """Codes and colours may be separated by spaces; names, which hold spaces, by `;`, `,` or `|`."""
    keys: set[Key] = set()
    for part in filter(None, map(str.strip, re.split(r"[;,|]", cell))):
        words = [code if (code := _code(word)) is not None else _colour(word) for word in part.split()]
        keys |= {name_key(part)} if None in words else {word for word in words if word is not None}
    return frozenset(keys)
