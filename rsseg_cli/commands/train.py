import os
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import rsseg_cli
from rsseg_cli.commands import options as o


def command(
    images: Annotated[str, Argument(metavar="IMAGES", help="A scene, or a folder of scenes.")],
    labels: Annotated[str, Argument(metavar="LABELS", help="A raster or vector file, or a folder paired by name.")],
    output: Annotated[Path, Option("--output", "-o", metavar="MODEL", help="The .safetensors file to write.")],
    model: Annotated[
        str | None, Option(metavar="NAME|FILE", help="Default: cfenet-lite on a CPU, cfenet on a GPU.")
    ] = None,
    init: Annotated[
        str | None, Option(metavar="shipped|imagenet|random|teacher", help="The weights to start from.")
    ] = None,
    settings: Annotated[
        list[str] | None, Option("--set", metavar="KEY=VALUE", help="A setting of the network or of the recipe.")
    ] = None,
    classes: o.Classes = None,
    field: o.Field = None,
    unlabelled: o.Unlabelled = None,
    aoi: Annotated[
        Path | None, Option(metavar="VECTOR", help="Fully labelled ground: inside it, what has no label is background.")
    ] = None,
    val: Annotated[
        tuple[str, str] | None, Option(metavar="IMAGES LABELS", help="Validate on these, not on held-out ground.")
    ] = None,
    combo: o.Combo = None,
    res: o.Res = None,
    window: Annotated[int | None, Option(metavar="PX", help="The side of the training crops.")] = None,
    device: o.Device = "auto",
    minutes: Annotated[float | None, Option(help="Fit the whole run into this time. Default: 10.")] = None,
    epochs: Annotated[int | None, Option(help="Or see as many pixels as this many passes over the labels.")] = None,
    recipe: Annotated[str | None, Option(metavar="NAME|FILE.toml", help="A paper's recipe, or your own.")] = None,
    seed: Annotated[int | None, Option(help="Seeds the split, the crops and the weights. Default: 0.")] = None,
    bands: o.Bands = None,
    dsm: o.Dsm = None,
    nodata: o.Nodata = None,
    scale: o.Scale = None,
    offset: o.Offset = None,
    pixel_size: o.PixelSize = None,
    overwrite: o.Overwrite = False,
) -> None:
    """Train a model on your own labels."""
    path = rsseg_cli.train(**o.arguments(locals()))
    if os.environ.get("RANK", "0") == "0":  # Under torchrun, one process speaks.
        print(path)
