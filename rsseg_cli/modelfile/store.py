"""The model file: one safetensors file with the card, the weights, the inference graph and its int8 ranges."""

import hashlib
import json
import zlib
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from pydantic import ValidationError

from rsseg_cli.errors import RssegError
from rsseg_cli.modelfile.card import Card, explain

if TYPE_CHECKING:
    import numpy as np

FORMAT = 1
MAX_FILE_BYTES = 2**32
MAX_HEADER_BYTES = 2**24
MAX_GRAPH_BYTES = 2**27
_GRAPH, _SCALE = "rsseg/graph", "/scale"
_WORTH_PACKING = 4096  # values; smaller tensors cost little, and are the most sensitive

Ranges = dict[str, tuple[float, float]]  # what each convolution's input spans, by the name of the convolution


@dataclass(frozen=True)
class Model:
    """An opened model file. Only its header has been read."""

    path: Path
    card: Card
    metadata: dict[str, str]

    @classmethod
    def open(cls, path: Path) -> "Model":
        size = path.stat().st_size
        if size > MAX_FILE_BYTES:
            raise RssegError(f"{path} has {size:,} bytes; the limit for a model is {MAX_FILE_BYTES:,}.")
        try:
            with path.open("rb") as file:  # Read here, so that listing models does not import NumPy.
                header = json.loads(file.read(min(int.from_bytes(file.read(8), "little"), MAX_HEADER_BYTES)))
                metadata = header.pop("__metadata__")
                whole = size == file.tell() + max(entry["data_offsets"][1] for entry in header.values())
            version = json.loads(metadata["rsseg/card"])["format"]
        except (ValueError, KeyError, TypeError, AttributeError, IndexError, RecursionError) as error:
            raise RssegError(
                f"{path} is not an rsseg model. Models are .safetensors files from `rsseg train`."
            ) from error
        if not whole:
            raise RssegError(f"{path} is truncated or damaged. Copy it again.")
        if version != FORMAT:
            raise RssegError(f"{path} has model format {version}, and this rsseg reads format {FORMAT}. Upgrade rsseg.")
        try:
            return cls(path, Card.model_validate_json(metadata["rsseg/card"]), metadata)
        except ValidationError as error:
            raise RssegError(f"{path} has an invalid card: {explain(error)}.") from error

    @cached_property
    def digest(self) -> str:
        with self.path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()[:32]

    @property
    def ranges(self) -> Ranges:
        return json.loads(self.metadata.get("rsseg/ranges", "{}"))

    def contents(self) -> tuple[dict[str, "np.ndarray"], bytes]:
        """The weights as floats, and the ONNX graph that takes them as inputs."""
        from safetensors import SafetensorError
        from safetensors.numpy import load_file

        try:
            tensors = load_file(self.path)
            graph = zlib.decompressobj().decompress(tensors.pop(_GRAPH).tobytes(), MAX_GRAPH_BYTES)
            return unpacked(tensors), graph
        except (SafetensorError, KeyError, ValueError, TypeError, zlib.error) as error:
            raise RssegError(f"{self.path} is damaged: {error}.") from error


def packed(weights: Mapping[str, "np.ndarray"]) -> dict[str, "np.ndarray"]:
    """Large tensors as int8, each with a scale for every output channel."""
    tensors = dict(weights)
    for name, weight in weights.items():
        if weight.ndim > 1 and weight.size >= _WORTH_PACKING:
            scale = abs(weight).max(tuple(range(1, weight.ndim)), keepdims=True).clip(min=1e-12) / 127
            tensors |= {name: (weight / scale).round().astype("int8"), name + _SCALE: scale}
    return tensors


def unpacked(tensors: Mapping[str, "np.ndarray"]) -> dict[str, "np.ndarray"]:
    return {
        name: value * tensors[name + _SCALE] if name + _SCALE in tensors else value
        for name, value in tensors.items()
        if not name.endswith(_SCALE)
    }


def save(path: Path, card: Card, tensors: Mapping[str, "np.ndarray"], graph: bytes, ranges: Ranges, mark: str) -> None:
    import numpy as np
    from safetensors.numpy import save as serialise

    contents = {name: value.copy(order="C") for name, value in tensors.items()}
    contents[_GRAPH] = np.frombuffer(zlib.compress(graph, 9), np.uint8)
    metadata = {"rsseg/card": card.model_dump_json(), "rsseg/ranges": json.dumps(ranges), "rsseg/fingerprint": mark}
    path.write_bytes(serialise(contents, metadata))
