from pathlib import Path
from typing import Annotated

from typer import Option

import rsseg_cli
from rsseg_cli.commands import options as o


def command(
    scenes: o.Scenes,
    output: Annotated[Path, Option("--output", "-o", metavar="DIR", help="The folder for the tiles and index.gpkg.")],
    size: Annotated[int, Option(metavar="PX", help="The side of a tile.")] = 512,
    overlap: Annotated[int, Option(metavar="PX", help="Between neighbouring tiles.")] = 0,
    labels: Annotated[
        str | None, Option(metavar="RASTER|VECTOR", help="Cut these too, into DIR/labels beside DIR/images.")
    ] = None,
    field: o.Field = None,
    classes: o.Classes = None,
    unlabelled: o.Unlabelled = None,
    skip_empty: Annotated[
        bool, Option("--skip-empty", metavar="", help="Leave out tiles without data, or without any label.")
    ] = False,
    bands: o.Bands = None,
    dsm: o.Dsm = None,
    nodata: o.Nodata = None,
    scale: o.Scale = None,
    offset: o.Offset = None,
    pixel_size: o.PixelSize = None,
    overwrite: o.Overwrite = False,
    co: o.Creation = None,
) -> None:
    """Cut scenes, and their labels, into georeferenced tiles."""
    rsseg_cli.tile(**o.arguments(locals()), written=o.print_path)
