"""The torch back end, for GPUs. Its code is the same on any device, so CPU tests cover its logic."""

import copy
import queue
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext

import numpy as np
import torch
from rsseg_models import Network
from torch import Tensor

from rsseg_cli.devices import cores
from rsseg_cli.errors import RssegError, UsageError
from rsseg_cli.modelfile.network import load_network
from rsseg_cli.modelfile.store import Model
from rsseg_cli.pipeline import borrowed

_TYPES = {"fp32": torch.float32, "fp16": torch.float16, "bf16": torch.bfloat16}
_BYTES_PER_PIXEL = 600  # a generous guess at a network's activations
_LARGEST_BATCH = 2**23  # pixels; more gains nothing, and leaves the readers behind


class Lane:
    """A stream on one device. A GPU has two, so that one batch travels while another is computed."""

    def __init__(self, owner: "Eager", network: Network, device: torch.device) -> None:
        self.owner, self.network, self.device = owner, network, device
        self.stream = torch.cuda.Stream(device) if device.type == "cuda" else None

    def put(self, array: np.ndarray) -> Tensor:
        if array.dtype.kind != "b" and array.dtype not in (np.uint8, np.int16):  # torch computes with few integer types
            array = array.astype(np.float32, copy=False)
        tensor = torch.from_numpy(np.ascontiguousarray(array))
        return tensor.pin_memory().to(self.device, non_blocking=True) if self.stream else tensor.to(self.device)

    def keep(self, array: Tensor) -> Tensor:
        kept = array.to(self.owner.home)
        if self.stream:  # Blending reads it on the default stream.
            kept.record_stream(torch.cuda.default_stream(self.owner.home))
        return kept

    def forward(self, x: Tensor) -> Tensor:
        try:
            logits = self._logits(x, _TYPES[self.owner.precision])
            return logits if logits.isfinite().all() else self._logits(x, torch.float32)  # fp16 can overflow.
        except torch.OutOfMemoryError as error:
            if len(x) == 1:
                raise RssegError(f"One window does not fit into {self.device}. Pass a smaller --window.") from error
        self.owner.pixels = min(self.owner.pixels, len(x) // 2 * x[0, 0].numel())
        return torch.cat([self.forward(half) for half in x.chunk(2)])

    def _logits(self, x: Tensor, dtype: torch.dtype) -> Tensor:
        x = x.contiguous(memory_format=torch.channels_last)
        with torch.no_grad(), torch.autocast(self.device.type, dtype) if dtype != torch.float32 else nullcontext():
            logits = self.network.coarse(x)
            if self.owner.edges:
                logits = torch.cat([logits, self.network.edge_maps(x)], 1)  # type: ignore[operator]
        return logits.float()


class Eager:
    def __init__(self, model: Model, names: Sequence[str], precision: str, *, edges: bool = False) -> None:
        if precision == "int8":
            raise UsageError("--precision int8 is for the compiled CPU path. Here choose auto, fp32, fp16 or bf16.")
        devices = [torch.device(name) for name in names]
        self.home, self.edges = devices[0], edges
        on_gpu = self.home.type == "cuda"
        self.precision = precision if precision != "auto" else "fp16" if on_gpu else "fp32"
        free = min(torch.cuda.mem_get_info(device)[0] for device in devices) if on_gpu else 0
        self.pixels = min(_LARGEST_BATCH, free // (3 * _BYTES_PER_PIXEL))
        self.readers = max(1, cores() // 2)
        self._lanes: queue.SimpleQueue[Lane] = queue.SimpleQueue()
        network = load_network(model).to(memory_format=torch.channels_last)
        replicas = [copy.deepcopy(network).to(device) for device in devices]
        for _ in range(2 if on_gpu else 1):
            for replica, device in zip(replicas, devices, strict=True):
                self._lanes.put(Lane(self, replica, device))
        self.workers = self._lanes.qsize()

    @contextmanager
    def lane(self) -> Iterator[Lane]:
        with borrowed(self._lanes) as lane:
            with torch.cuda.stream(lane.stream) if lane.stream else nullcontext():
                yield lane
            if lane.stream:
                lane.stream.synchronize()

    def batch_size(self, shape: tuple[int, int]) -> int:
        return max(1, self.pixels // (shape[0] * shape[1]))

    def fetch(self, array: Tensor) -> np.ndarray:
        return array.cpu().numpy()
