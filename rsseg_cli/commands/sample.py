from pathlib import Path
from typing import Annotated

from typer import Option

import rsseg_cli
from rsseg_cli.commands import options as o


def command(
    map: o.Map,
    output: Annotated[Path, Option("--output", "-o", metavar="POINTS.gpkg", help="The points to fill in.")],
    count: Annotated[int, Option(metavar="N", help="Points in all.")] = 500,
    seed: Annotated[int, Option(metavar="N", help="Another seed draws other points.")] = 0,
    overwrite: o.Overwrite = False,
) -> None:
    """Draw a stratified random sample of points, for accuracy and areas with intervals."""
    print(rsseg_cli.sample(**locals()))
