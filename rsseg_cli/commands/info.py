from typing import Annotated

from typer import Argument, Option

import rsseg_cli
from rsseg_cli.commands import options as o
from rsseg_cli.commands.facts import as_text


def command(
    source: Annotated[
        str | None, Argument(metavar="SCENE|MODEL", help="Without one, the installation is described.")
    ] = None,
    settings: Annotated[
        list[str] | None, Option("--set", metavar="KEY=VALUE", help="Size up a network with this setting.")
    ] = None,
    json: o.Json = False,
    bands: o.Bands = None,
    dsm: o.Dsm = None,
    nodata: o.Nodata = None,
    scale: o.Scale = None,
    offset: o.Offset = None,
    pixel_size: o.PixelSize = None,
) -> None:
    """Show what will be assumed about a scene and which models fit it, or a model's card."""
    found = rsseg_cli.info(**o.arguments(locals()))
    print(o.as_json(found) if json else "\n\n".join(map(as_text, found if isinstance(found, list) else [found])))
