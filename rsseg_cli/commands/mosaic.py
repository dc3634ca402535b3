from typing import Annotated

from typer import Argument, Option

import rsseg_cli
from rsseg_cli.commands import options as o


def command(
    tiles: Annotated[list[str], Argument(metavar="TILE", help="Files, folders, or - for a list on standard input.")],
    output: Annotated[str, Option("--output", "-o", metavar="OUT", help="The GeoTIFF to write.")],
    warp: Annotated[
        bool, Option("--warp", metavar="", help="Resample tiles that are off the first one's grid or CRS.")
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
    """Join tiles of imagery, classes or probabilities."""
    print(rsseg_cli.mosaic(**o.arguments(locals())))
