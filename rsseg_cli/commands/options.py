"""Options that several verbs share, defined once."""

import json
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from rsseg_cli.errors import UsageError

_READING = "Reading imagery"
_WRITING = "Writing"

Scenes = Annotated[
    list[str], Argument(metavar="SCENE", help="Files, folders, URLs, or - for a list of paths on standard input.")
]
Map = Annotated[str, Argument(metavar="MAP", help="A class map, or - for its path on standard input.")]
Bands = Annotated[
    str | None,
    Option(
        metavar="ROLES",
        help="One role per band in file order, such as blue,green,red,nir; - skips a band.",
        rich_help_panel=_READING,
    ),
]
Dsm = Annotated[
    Path | None, Option(metavar="FILE|DIR", help="A surface or height model, in metres.", rich_help_panel=_READING)
]
Nodata = Annotated[float | None, Option(help="The pixel value that means no data.", rich_help_panel=_READING)]
Scale = Annotated[float | None, Option(help="Reflectance = value × scale + offset.", rich_help_panel=_READING)]
Offset = Annotated[float | None, Option(help="See --scale.", rich_help_panel=_READING)]
PixelSize = Annotated[
    float | None,
    Option(metavar="METRES", help="Ground size of a pixel; overrides the file's own.", rich_help_panel=_READING),
]
Output = Annotated[
    str | None,
    Option(
        "--output", "-o", metavar="OUT", help="A file, or DIR/ to keep each input's stem.", rich_help_panel=_WRITING
    ),
]
Overwrite = Annotated[
    bool,
    Option("--overwrite", metavar="", help="Compute afresh and replace existing outputs.", rich_help_panel=_WRITING),
]
Creation = Annotated[
    list[str] | None,
    Option("--co", metavar="KEY=VALUE", help="A GDAL creation option; may be repeated.", rich_help_panel=_WRITING),
]
Json = Annotated[bool, Option("--json", metavar="", help="Print JSON.")]
Classes = Annotated[str | None, Option(metavar="FILE|isprs|gid", help="A class table in CSV, or a benchmark's legend.")]
Field = Annotated[str | None, Option(metavar="NAME", help="The attribute of vector labels that holds the class.")]
Unlabelled = Annotated[
    str | None, Option(metavar="ignore|background", help="What ground without a label is. Default: ignore.")
]
Aoi = Annotated[Path | None, Option(metavar="VECTOR", help="Polygons that limit the work.")]
Combo = Annotated[
    str | None, Option(metavar="3C|4C|6C-1|6C-2|6C-3|6C-4|9C", help="A band combination of the HAE-RNet paper.")
]
Device = Annotated[str, Option(metavar="auto|cpu|cuda|cuda:N|mps", help="Where the network runs.")]
Res = Annotated[str | None, Option(metavar="METRES|native", help="The ground resolution at which the network works.")]


def arguments(given: dict[str, Any]) -> dict[str, Any]:
    """A command's options as the arguments of its function, which has the same names."""
    return {
        name: _key_values(value) if name in ("co", "settings") else value
        for name, value in given.items()
        if name != "json"
    }


def _key_values(items: list[str] | None) -> dict[str, str]:
    """Parse the values of a repeated KEY=VALUE option."""
    for item in items or ():
        if "=" not in item:
            raise UsageError(f"{item!r} is not of the form KEY=VALUE.")
    return dict(item.split("=", 1) for item in items or ())


def print_path(path: Path) -> None:
    """At once, so that the next command of a pipeline can start on it."""
    print(path, flush=True)


def as_json(value: object) -> str:
    return json.dumps(value, indent=2, allow_nan=False)
