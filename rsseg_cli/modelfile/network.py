"""Between a model file and a torch network."""

import io
import warnings

import numpy as np
import rsseg_models
import torch
from rsseg_models import Network
from torch import Tensor, nn

from rsseg_cli.errors import RssegError
from rsseg_cli.modelfile.store import Model


def load_network(model: Model) -> Network:
    card = model.card
    weights = {name: torch.from_numpy(np.asarray(value)) for name, value in model.contents()[0].items()}
    try:
        for device in ("meta", "cpu"):  # The first pass refuses settings that ask for more than the file holds.
            with torch.device(device):
                network = rsseg_models.create(card.architecture, len(card.channels), len(card.classes), **card.settings)
            network.load_state_dict(weights, assign=device == "meta")
    except (ValueError, TypeError, RuntimeError) as error:
        raise RssegError(f"{model.path} does not fit the network {card.architecture!r}: {str(error)[:300]}") from error
    return network.eval()


def weights_of(network: nn.Module) -> dict[str, np.ndarray]:
    return {name: value.detach().cpu().contiguous().numpy() for name, value in network.state_dict().items()}


class _Coarse(nn.Module):
    def __init__(self, network: Network) -> None:
        super().__init__()
        self.network = network

    def forward(self, image: Tensor) -> Tensor:
        return self.network.coarse(image)


def export_graph(network: Network, channels: int, side: int, *, free: bool) -> bytes:
    """An ONNX graph from `image` to coarse `logits`. Its other inputs are the weights, by their names in the file."""
    import onnx

    buffer = io.BytesIO()
    axes = {0: "batch", 2: "height", 3: "width"} if free else {}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # The tracer warns of each int(); the caller checks the result instead.
        torch.onnx.export(
            _Coarse(network).eval(),
            (torch.zeros(1, channels, side, side),),
            buffer,  # type: ignore[arg-type]
            input_names=["image"],
            output_names=["logits"],
            dynamic_axes={"image": axes, "logits": axes},
            opset_version=20,
            do_constant_folding=False,
            keep_initializers_as_inputs=True,
            dynamo=False,
        )
    graph = onnx.load_from_string(buffer.getvalue())
    stored = {f"network.{name}": name for name in network.state_dict()}
    constants = [tensor for tensor in graph.graph.initializer if tensor.name not in stored]
    inputs = [item for item in graph.graph.input if item.name == "image" or item.name in stored]
    for field, kept in ((graph.graph.initializer, constants), (graph.graph.input, inputs)):
        del field[:]
        field.extend(kept)
    for item in graph.graph.input:
        item.name = stored.get(item.name, item.name)
    for node in graph.graph.node:
        node.input[:] = [stored.get(name, name) for name in node.input]
        node.doc_string = ""  # It would hold the paths of this machine.
    return graph.SerializeToString()
