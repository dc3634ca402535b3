"""The CPU back end: the model's stored graph, compiled by OpenVINO. It never imports torch."""

import queue
import threading
from contextlib import AbstractContextManager, suppress

import numpy as np

from rsseg_cli.console import log
from rsseg_cli.devices import cores
from rsseg_cli.errors import RssegError, UsageError
from rsseg_cli.inference import cache
from rsseg_cli.modelfile import graph
from rsseg_cli.modelfile.runtime import core, fast_precisions, hint, ov
from rsseg_cli.modelfile.store import Model
from rsseg_cli.outputs import fingerprint
from rsseg_cli.pipeline import borrowed

_LANE_PIXELS = 1_200_000  # Each lane holds its own activations. Those of this many pixels of CFENet take about 0.6 GB.


class Lane:
    def __init__(self, owner: "Compiled") -> None:
        self.owner = owner
        self._requests: dict[bool, ov.InferRequest] = {}

    def put(self, array: np.ndarray) -> np.ndarray:
        return array

    keep = put

    def forward(self, x: np.ndarray) -> np.ndarray:
        model, full = self.owner.model, x.shape == self.owner.full
        if full not in self._requests:
            self._requests[full] = self.owner.graph(full).create_infer_request()
        logits = self._requests[full].infer(np.ascontiguousarray(x), share_inputs=True)[0]
        if logits.shape != (len(x), len(model.card.classes), *(side // model.card.stride for side in x.shape[2:])):
            raise RssegError(f"{model.path} is damaged: its graph does not fit its card.")
        if not np.isfinite(logits).all():
            raise RssegError(f"{model.path} gives no finite scores on this imagery. Check --nodata and --scale.")
        return logits


class Compiled:
    """Full windows run in a graph compiled for their very shape, which is a quarter faster than the free one."""

    def __init__(self, model: Model, precision: str, window: int, lanes: int | None = None) -> None:
        card = model.card
        self.model, self.precision = model, _settled(model, precision)
        self.full = (1, len(card.channels), window, window)
        # Windows side by side use the cores better than one window spread over them.
        load = window**2 * max(card.gmac / 100, 1 / card.stride) * (2 if self.precision == "fp32" else 1)
        self.workers = min(lanes or cores(), cores(), max(1, int(_LANE_PIXELS / load)))
        self.readers = max(1, cores() // 4)
        self._graphs: dict[bool, tuple[ov.CompiledModel, object]] = {}
        self._compiling = threading.Lock()
        self._lanes: queue.SimpleQueue[Lane] = queue.SimpleQueue()
        for _ in range(self.workers):
            self._lanes.put(Lane(self))

    def graph(self, full: bool) -> ov.CompiledModel:
        with self._compiling:
            if full not in self._graphs:
                self._graphs[full] = _compiled(self.model, self.precision, self.workers, self.full if full else None)
            return self._graphs[full][0]

    def lane(self) -> AbstractContextManager[Lane]:
        return borrowed(self._lanes)

    def batch_size(self, shape: tuple[int, int]) -> int:
        return 1

    def fetch(self, array: np.ndarray) -> np.ndarray:
        return array


def _settled(model: Model, precision: str) -> str:
    if precision == "auto":
        return next((fast for fast in fast_precisions() if fast in model.card.safe_precisions), "fp32")
    if precision == "fp16":
        raise UsageError("--precision fp16 is for GPUs. On a CPU choose auto, fp32, bf16 or int8.")
    if precision != "fp32" and precision not in fast_precisions():
        raise RssegError(f"This processor does not compute {precision} both quickly and exactly. Use --precision auto.")
    if precision != "fp32" and precision not in model.card.safe_precisions:
        log.warning("%s was not found to match fp32 in %s when it was trained.", model.path.name, precision)
    return precision


def _compiled(
    model: Model, precision: str, lanes: int, shape: tuple[int, ...] | None
) -> tuple[ov.CompiledModel, object]:
    """The compiled graph, and the memory that it reads its weights from, which must live as long."""
    config = {
        "INFERENCE_PRECISION_HINT": hint(precision),
        "NUM_STREAMS": lanes,
        "INFERENCE_NUM_THREADS": cores(),
        "ENABLE_CPU_PINNING": False,  # Several runs, as under xargs -P, would pin themselves to the same cores.
    }
    processor = core().get_property("CPU", "FULL_DEVICE_NAME"), fast_precisions()
    key = fingerprint(model.digest, precision, shape, ov.__version__, processor)
    if (blob := cache.fetch(key)) is not None:
        with suppress(RuntimeError):
            return core().import_model(ov.Tensor(blob, shared_memory=True), "CPU", config), blob
    try:
        bound = graph.bind(*model.contents())
        bound = graph.quantised(bound, model.ranges) if precision == "int8" else bound
        if shape:
            bound.reshape(list(shape))
        compiled = core().compile_model(bound, "CPU", config)
    except (ValueError, TypeError, RuntimeError) as error:
        raise RssegError(f"{model.path} is refused: {error}.") from error
    cache.store(key, compiled.export_model().getbuffer())
    return compiled, None
