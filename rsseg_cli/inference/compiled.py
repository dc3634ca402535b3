"""The CPU back end: the model's stored graph, compiled by OpenVINO. It never imports torch."""

import queue
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np

from rsseg_cli.console import log
from rsseg_cli.devices import cores
from rsseg_cli.errors import RssegError, UsageError
from rsseg_cli.inference import cache
from rsseg_cli.modelfile import graph
from rsseg_cli.modelfile.runtime import core, fast_precisions, hint, ov
from rsseg_cli.modelfile.store import Model
from rsseg_cli.outputs import fingerprint

_LANE_GMAC = 220  # Lanes hold their own activations, which grow with a network's cost. This keeps them in budget.


class Lane:
    def __init__(self, request: ov.InferRequest, depth: int, stride: int, name: Path) -> None:
        self.request, self.depth, self.stride, self.name = request, depth, stride, name

    def put(self, array: np.ndarray) -> np.ndarray:
        return array

    keep = put

    def forward(self, x: np.ndarray) -> np.ndarray:
        logits = self.request.infer(np.ascontiguousarray(x), share_inputs=True)[0]
        if logits.shape != (len(x), self.depth, x.shape[2] // self.stride, x.shape[3] // self.stride):
            raise RssegError(f"{self.name} is damaged: its graph does not fit its card.")
        if not np.isfinite(logits).all():
            raise RssegError(f"{self.name} gives no finite scores on this imagery. Check --nodata and --scale.")
        return logits


class Compiled:
    def __init__(self, model: Model, precision: str, lanes: int | None = None) -> None:
        card = model.card
        self.precision = _settled(model, precision)
        # Windows side by side use the cores better than one window spread over them.
        self.workers = min(lanes or cores(), cores(), max(2, int(_LANE_GMAC * card.stride / 4 / max(card.gmac, 40))))
        self.readers = max(1, cores() // 4)
        compiled, self._memory = _compiled(model, self.precision, self.workers)
        self._lanes: queue.SimpleQueue[Lane] = queue.SimpleQueue()
        for _ in range(self.workers):
            self._lanes.put(Lane(compiled.create_infer_request(), len(card.classes), card.stride, model.path))

    @contextmanager
    def lane(self) -> Iterator[Lane]:
        lane = self._lanes.get()
        try:
            yield lane
        finally:
            self._lanes.put(lane)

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


def _compiled(model: Model, precision: str, lanes: int) -> tuple[ov.CompiledModel, object]:
    """The compiled graph, and the memory that it reads its weights from, which must live as long."""
    config = {
        "INFERENCE_PRECISION_HINT": hint(precision),
        "NUM_STREAMS": lanes,
        "INFERENCE_NUM_THREADS": cores(),
        "ENABLE_CPU_PINNING": False,  # Several runs, as under xargs -P, would pin themselves to the same cores.
    }
    processor = core().get_property("CPU", "FULL_DEVICE_NAME"), fast_precisions()
    key = fingerprint(model.digest, precision, ov.__version__, processor)
    if (blob := cache.fetch(key)) is not None:
        with suppress(RuntimeError):
            return core().import_model(ov.Tensor(blob, shared_memory=True), "CPU", config), blob
    try:
        bound = graph.bind(*model.contents())
        compiled = core().compile_model(
            graph.quantised(bound, model.ranges) if precision == "int8" else bound, "CPU", config
        )
    except (ValueError, TypeError, RuntimeError) as error:
        raise RssegError(f"{model.path} is refused: {error}.") from error
    cache.store(key, compiled.export_model().getbuffer())
    return compiled, None
