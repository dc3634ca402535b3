"""Land-cover maps from aerial and satellite imagery: one typed function per command."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from rsseg_cli.errors import RssegError, UsageError

__version__ = "0.1.0"

# Each function is imported on first use, so that `rsseg --help` loads neither rasterio nor torch.
_HOMES = {
    "evaluate": "assessment.evaluate",
    "export": "products.export",
    "indices": "products.indices",
    "info": "describe",
    "models": "modelfile.catalogue",
    "mosaic": "products.mosaic",
    "predict": "inference.predict",
    "sample": "assessment.sample",
    "tile": "products.tile",
    "train": "training.train",
}
__all__ = [
    "RssegError",
    "UsageError",
    "evaluate",
    "export",
    "indices",
    "info",
    "models",
    "mosaic",
    "predict",
    "sample",
    "tile",
    "train",
]

if TYPE_CHECKING:
    from rsseg_cli.assessment.evaluate import evaluate
    from rsseg_cli.assessment.sample import sample
    from rsseg_cli.describe import info
    from rsseg_cli.inference.predict import predict
    from rsseg_cli.modelfile.catalogue import models
    from rsseg_cli.products.export import export
    from rsseg_cli.products.indices import indices
    from rsseg_cli.products.mosaic import mosaic
    from rsseg_cli.products.tile import tile
    from rsseg_cli.training.train import train


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
