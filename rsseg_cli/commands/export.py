from pathlib import Path
from typing import Annotated

from typer import Option

import rsseg_cli
from rsseg_cli.commands import options as o


def command(
    map: o.Map,
    output: Annotated[
        Path, Option("--output", "-o", metavar="OUT", help="Ends in .tif, .png, .gpkg, .geojson, .shp or .fgb.")
    ],
    like: Annotated[
        str | None, Option(metavar="RASTER", help="Give a plain mask this raster's georeferencing.")
    ] = None,
    classes: o.Classes = None,
    min_area: Annotated[float, Option(metavar="M2", help="Smaller regions merge into their largest neighbour.")] = 0,
    simplify: Annotated[float, Option(metavar="METRES", help="Simplify polygons; shared edges stay shared.")] = 0,
    image: Annotated[str | None, Option(metavar="SCENE", help="Draw the picture over this imagery.")] = None,
    opacity: Annotated[float, Option(help="Of the map over --image.")] = 0.5,
    doubtful: Annotated[
        int | None, Option(metavar="N", help="Write the N least confident places, ranked, instead.")
    ] = None,
    confidence: Annotated[
        Path | None, Option(metavar="FILE", help="For --doubtful. Default: the one beside the map.")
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
    """Write a map as a COG, a picture or polygons."""
    print(rsseg_cli.export(**o.arguments(locals())))
