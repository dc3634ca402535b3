"""The models that come with rsseg."""

from importlib.metadata import entry_points
from pathlib import Path
from typing import Any

import rsseg_weights

from rsseg_cli.errors import RssegError
from rsseg_cli.modelfile.store import Model

_UNTRAINED = {
    "unet": "U-Net over any timm encoder",
    "resunet": "Res-UNet, HAE-RNet's baseline",
    "dino": "DINOv2 with a small decoder: slow, but it travels well",
}


def shipped() -> dict[str, Path]:
    files = Path(rsseg_weights.__file__).parent.glob("*.safetensors")
    return {path.stem: path for path in sorted(files, key=lambda path: path.stem)}


def untrained() -> dict[str, str]:
    return _UNTRAINED | {point.name: f"from {point.value}" for point in entry_points(group="rsseg.models")}


def load(model: str | Path) -> Model:
    path = shipped().get(str(model).lower(), Path(model))
    if path.is_file():
        return Model.open(path)
    if str(model) in untrained():
        raise RssegError(
            f"{model} ships without weights. Train it first: rsseg train IMAGES LABELS --model {model} -o FILE"
        )
    raise RssegError(f"{model} is neither a model file nor one of the shipped models: {', '.join(shipped())}.")


def summary(name: str, model: Model) -> dict[str, Any]:
    return {"name": name, "weights": True, "bytes": model.path.stat().st_size} | model.card.model_dump(mode="json")


def models() -> list[dict[str, Any]]:
    """The shipped models with their cards, then the networks that have no weights yet."""
    return [summary(name, Model.open(path)) for name, path in shipped().items()] + [
        {"name": name, "weights": False, "about": {"summary": text}} for name, text in untrained().items()
    ]
