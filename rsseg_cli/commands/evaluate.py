from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import rsseg_cli
from rsseg_cli.commands import options as o


def command(
    pred: Annotated[str, Argument(metavar="PRED", help="A map, a folder of maps, or - for a list on standard input.")],
    gt: Annotated[str, Argument(metavar="GT", help="A raster, polygons or points, or a folder paired by name.")],
    classes: o.Classes = None,
    exclude: Annotated[
        list[str] | None, Option(metavar="CLASS", help="Leave a class out of the means; may be repeated.")
    ] = None,
    erode: Annotated[int, Option(metavar="PX", help="Do not score pixels this near a boundary of the reference.")] = 0,
    field: o.Field = None,
    unlabelled: o.Unlabelled = None,
    aoi: o.Aoi = None,
    edges: Annotated[
        bool, Option("--edges", metavar="", help="Add boundary IoU, PRI, GCE and VoI; with --images also EES.")
    ] = False,
    images: Annotated[
        str | None, Option(metavar="SCENE|DIR", help="The imagery, for EES and for the report's pictures.")
    ] = None,
    report: Annotated[Path | None, Option(metavar="FILE.html", help="Write a self-contained report.")] = None,
    csv: Annotated[Path | None, Option(metavar="FILE.csv", help="Write the scores for a spreadsheet.")] = None,
    json: o.Json = False,
    bands: o.Bands = None,
    dsm: o.Dsm = None,
    nodata: o.Nodata = None,
    scale: o.Scale = None,
    offset: o.Offset = None,
    pixel_size: o.PixelSize = None,
    overwrite: o.Overwrite = False,
) -> None:
    """Score maps against references."""
    result = rsseg_cli.evaluate(**o.arguments(locals()))
    from rsseg_cli.assessment.text import summary

    print(o.as_json(result) if json else summary(result))
