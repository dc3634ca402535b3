from typing import Annotated

from typer import Option

import rsseg_cli
from rsseg_cli.commands import options as o


def command(
    scenes: o.Scenes,
    output: o.Output = None,
    combo: o.Combo = None,
    index: Annotated[
        list[str] | None, Option(metavar="NAME,...", help="Any of ndvi, gndvi, dvi, rvi, ndwi and savi.")
    ] = None,
    bands: o.Bands = None,
    dsm: o.Dsm = None,
    nodata: o.Nodata = None,
    scale: o.Scale = None,
    offset: o.Offset = None,
    pixel_size: o.PixelSize = None,
    overwrite: o.Overwrite = False,
    co: o.Creation = None,
) -> None:
    """Write spectral indices, or a band combination (by default 6C-2)."""
    rsseg_cli.indices(**o.arguments(locals()), written=o.print_path)
