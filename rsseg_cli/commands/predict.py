from typing import Annotated

from typer import Option

import rsseg_cli
from rsseg_cli.commands import options as o


def command(
    scenes: o.Scenes,
    output: o.Output = None,
    model: Annotated[str, Option(metavar="NAME|FILE", help="See `rsseg models`.")] = "cfenet",
    tta: Annotated[
        str, Option(metavar="none|flip|d4|multiscale", help="Average over 1, 4, 8 or 20 views of each window.")
    ] = "none",
    window: Annotated[int | None, Option(metavar="PX", help="Default: the model's.")] = None,
    overlap: Annotated[int | None, Option(metavar="PX", help="Between windows. Default: the model's.")] = None,
    res: o.Res = None,
    device: o.Device = "auto",
    precision: Annotated[
        str, Option(metavar="auto|fp32|fp16|bf16|int8", help="auto is the fastest that the model passed.")
    ] = "auto",
    probabilities: Annotated[
        bool, Option("--probabilities", metavar="", help="Also write each class's probability.")
    ] = False,
    confidence: Annotated[
        bool, Option("--confidence", metavar="", help="Also write the chosen class's probability.")
    ] = False,
    edge_maps: Annotated[bool, Option("--edge-maps", metavar="", help="Also write HAE-RNet's five edge maps.")] = False,
    aoi: o.Aoi = None,
    mosaic: Annotated[
        bool, Option("--mosaic", metavar="", help="Treat all inputs as one scene, and write one map.")
    ] = False,
    scheduler: Annotated[str | None, Option(metavar="ADDRESS", help="Run on this Dask cluster.")] = None,
    bands: o.Bands = None,
    dsm: o.Dsm = None,
    nodata: o.Nodata = None,
    scale: o.Scale = None,
    offset: o.Offset = None,
    pixel_size: o.PixelSize = None,
    overwrite: o.Overwrite = False,
    co: o.Creation = None,
) -> None:
    """Make a land-cover map of each scene."""
    rsseg_cli.predict(**o.arguments(locals()), written=o.print_path)
