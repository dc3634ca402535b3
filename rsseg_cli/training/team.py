"""The processes that train together: one, or several under torchrun."""

import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TypeVar

import numpy as np
import torch
from rsseg_models import Network
from torch import distributed

from rsseg_cli.devices import devices
from rsseg_cli.training.views import Forward

T = TypeVar("T")


@dataclass(frozen=True)
class Team:
    device: torch.device
    rank: int = 0
    size: int = 1

    @property
    def leads(self) -> bool:
        """Only the leader writes and reports."""
        return self.rank == 0

    @property
    def half(self) -> torch.dtype | None:
        """The 16-bit type that this device computes faster in, if any."""
        if self.device.type == "cuda":
            return torch.bfloat16 if torch.cuda.is_bf16_supported(including_emulation=False) else torch.float16
        return torch.bfloat16 if self.device.type == "cpu" and torch.cpu._is_avx512_bf16_supported() else None

    def autocast(self) -> torch.autocast:
        return torch.autocast(self.device.type, self.half or torch.bfloat16, enabled=self.half is not None)

    def placed(self, network: Network) -> Network:
        return network.to(self.device, memory_format=torch.channels_last)  # type: ignore[call-overload]

    def forward(self, network: Network) -> Forward:
        """A placed network, from arrays to arrays."""

        def run(x: np.ndarray) -> np.ndarray:
            with torch.no_grad(), self.autocast():
                placed = torch.from_numpy(x).to(self.device, memory_format=torch.channels_last)
                return network.coarse(placed).float().cpu().numpy()

        return run

    def agree(self, value: T) -> T:
        """The leader's value."""
        box = [value]
        if self.size > 1:
            distributed.broadcast_object_list(box)
        return box[0]


@contextmanager
def assemble(device: str) -> Iterator[Team]:
    names = devices(device)
    chosen = torch.device(names[int(os.environ.get("LOCAL_RANK", 0)) % len(names)])
    if chosen.type == "cuda":
        torch.cuda.set_device(chosen)
        torch.backends.cudnn.benchmark = True
    if int(os.environ.get("WORLD_SIZE", 1)) == 1:
        yield Team(chosen)
        return
    warnings.filterwarnings("ignore", "Grad strides do not match")  # A 1×1 filter is the same in either layout.
    distributed.init_process_group("nccl" if chosen.type == "cuda" else "gloo")
    try:
        yield Team(chosen, distributed.get_rank(), distributed.get_world_size())
    finally:
        distributed.destroy_process_group()
