"""`info`: what rsseg makes of a scene, a map, a model or its own installation."""

import platform
from collections.abc import Mapping
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING, Any, Unpack

from rsseg_cli import __version__
from rsseg_cli.errors import RssegError, UsageError
from rsseg_cli.modelfile import catalogue

if TYPE_CHECKING:
    from rsseg_cli.raster.file import RasterFile
    from rsseg_cli.raster.layer import ReadingOptions
    from rsseg_cli.raster.scene import Scene

Facts = dict[str, Any]


def info(
    source: str | Path | None = None, *, settings: Mapping[str, Any] | None = None, **imagery: Unpack["ReadingOptions"]
) -> Facts | list[Facts]:
    """The facts that `--json` prints; a list of them where `source` holds several scenes.

    With `settings`, or without weights, a network's name gives its size. No source gives the installation.
    """
    if source is None:
        return _installation()
    name = str(source).lower()
    if not Path(source).is_file() and (name in catalogue.untrained() or (settings and name in catalogue.shipped())):
        return _network(name, settings or {})
    if settings:
        raise UsageError("--set goes with the name of a network, such as cfenet.")
    if name.endswith(".safetensors") or (name in catalogue.shipped() and not Path(source).is_file()):
        return {"kind": "model"} | catalogue.summary(Path(source).stem, catalogue.load(source))

    from rsseg_cli.raster.content import KINDS, kind_of
    from rsseg_cli.raster.layer import Reading
    from rsseg_cli.raster.sources import IMAGERY, Failures, as_scenes, find_files

    failures, reading = Failures(), Reading(**imagery)
    files = find_files(source, KINDS, failures)
    found = [_scene(scene) for scene in as_scenes([f for f in files if kind_of(f) in IMAGERY], reading, failures)]
    found += [_product(file, kind_of(file)) for file in files if kind_of(file) not in IMAGERY]
    failures.check()
    return found[0] if len(found) == 1 else found


def _raster(file: "RasterFile", pixel_size: tuple[float, float] | None) -> Facts:
    grid = file.grid
    placed = (
        "geotransform" if grid.georeferenced else "control points" if grid.gcps else "RPCs" if grid.rpcs else "none"
    )
    return {
        "width": grid.width,
        "height": grid.height,
        "dtype": file.dtype,
        "georeferencing": placed,
        "crs": grid.crs.to_string() if grid.crs and grid.georeferenced else None,
        "transform": list(grid.transform[:6]) if grid.georeferenced else None,
        "pixel_size_m": pixel_size and list(pixel_size[::-1]),
    }


def _scene(scene: "Scene") -> Facts:
    from rsseg_cli.inference.job import Job, Settings, check_fit
    from rsseg_cli.raster.canvas import Canvas
    from rsseg_cli.raster.roles import suggestions

    canvas, first = Canvas([scene]), scene.layers[0]
    units, scaling = canvas.scaling
    fits = {}
    for name in catalogue.shipped():
        card = catalogue.load(name).card
        try:
            check_fit(scene, card)
            job = Job.plan(canvas, card, Settings())
            at = f" at {scene.pixel_size[1] / job.zoom[1]:.3g} m" if scene.pixel_size else ""
            fits[name] = {"fits": True, "detail": f"reads {','.join(job.roles)}{at}"}
        except RssegError as error:
            fits[name] = {
                "fits": False,
                "detail": "needs --bands" if first.doubt else str(error).replace(scene.name, "It"),
            }
    return (
        {"kind": "scene", "name": scene.name}
        | _raster(first.file, scene.pixel_size)
        | {
            "bands": [role or "-" for layer in (*scene.layers, *scene.heights[:1]) for role in layer.roles],
            "nodata": _plain(first.nodata),
            "mask": "alpha" if "alpha" in first.roles else "mask band" if first.file.masked else None,
            "units": units,
            "scaling": {role: band._asdict() for role, band in scaling.items()},
            "assumed": scene.notes,
            "ambiguous": first.doubt and f"{first.doubt}. Say which is which:{suggestions(len(first.bands))}",
            "models": fits,
        }
    )


def _product(file: "RasterFile", kind: str) -> Facts:
    from rsseg_cli.raster.classmap import ClassMap
    from rsseg_cli.raster.ground import pixel_size

    facts = {"kind": kind, "name": file.name} | _raster(file, pixel_size(file.grid)) | {"nodata": _plain(file.nodata)}
    if kind == "classes":
        facts["classes"] = [vars(category) for category in ClassMap.of(file).legend()]
    else:
        facts["bands"] = list(file.descriptions)
    made = {key: file.tags.get(f"RSSEG_{key.upper()}") for key in ("version", "model", "settings", "export")}
    return facts | {"made_by": {key: value for key, value in made.items() if value}}


def _plain(nodata: float | None) -> float | str | None:
    """JSON has no NaN."""
    return nodata if nodata is None or abs(nodata) < float("inf") else str(nodata)


def _network(name: str, settings: Mapping[str, Any]) -> Facts:
    import torch
    from rsseg_models import cost

    from rsseg_cli.training.recipe import typed
    from rsseg_cli.training.start import build

    own = typed(settings)
    channels, classes, side = own.pop("in_channels", 4), own.pop("classes", 6), own.pop("window", 1024)
    with torch.device("meta"):
        network = build(name, channels, classes, own)
    size = {"parameters": cost.parameters(network), "gmac": round(cost.macs(network, channels, side) / 1e9, 2)}
    return {
        "kind": "network",
        "name": name,
        "settings": own,
        "in_channels": channels,
        "classes": classes,
        "window": side,
    } | size


def _installation() -> Facts:
    import rasterio
    from rasterio._env import get_proj_data_search_paths

    from rsseg_cli.devices import cores, devices
    from rsseg_cli.modelfile.runtime import fast_precisions

    return {
        "kind": "installation",
        "rsseg": __version__,
        "python": platform.python_version(),
        **{package: version(package) for package in ("rasterio", "pyogrio", "openvino", "torch")},
        "gdal": rasterio.__gdal_version__,
        "proj_data": get_proj_data_search_paths(),
        "devices": devices("auto"),
        "cores": cores(),
        "cpu_precisions": ["fp32", *fast_precisions()],
    }
