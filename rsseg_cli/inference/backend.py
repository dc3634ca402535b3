"""What the engine needs from a back end, and the choice of one."""

from contextlib import AbstractContextManager
from typing import Protocol

import numpy as np

from rsseg_cli.devices import devices
from rsseg_cli.errors import UsageError
from rsseg_cli.inference.job import Settings
from rsseg_cli.modelfile.store import Model
from rsseg_cli.spectral.table import Array

PRECISIONS = ("auto", "fp32", "fp16", "bf16", "int8")


class Lane(Protocol):
    """One thread's use of a device."""

    def put(self, array: np.ndarray) -> Array: ...

    def forward(self, x: Array) -> Array:
        """Coarse float32 logits."""

    def keep(self, array: Array) -> Array:
        """Move a result to where blending happens."""


class Backend(Protocol):
    precision: str
    workers: int  # lanes
    readers: int  # threads for reading, and as many for finishing

    def lane(self) -> AbstractContextManager[Lane]: ...

    def batch_size(self, shape: tuple[int, int]) -> int: ...

    def fetch(self, array: Array) -> np.ndarray: ...


def check_precision(precision: str) -> None:
    if precision not in PRECISIONS:
        raise UsageError(f"--precision must be one of {', '.join(PRECISIONS)}, not {precision!r}.")


def open_backend(model: Model, settings: Settings, device: str, precision: str, *, lanes: int | None = None) -> Backend:
    """The compiled graph on a CPU, torch elsewhere. Only torch gives edge maps, or rescales a fixed window."""
    names = devices(device)
    eager = "edges" in settings.layers or (model.card.fixed_window and settings.tta == "multiscale")
    if names == ["cpu"] and not eager:
        from rsseg_cli.inference.compiled import Compiled

        return Compiled(model, precision, settings.window or model.card.window, lanes)
    from rsseg_cli.inference.eager import Eager

    return Eager(model, names, precision, edges="edges" in settings.layers)
