"""Which processors a network runs on."""

import ctypes
import os
import platform
import re
import sys
from contextlib import suppress
from pathlib import Path

from rsseg_cli.errors import RssegError, UsageError


def devices(choice: str) -> list[str]:
    """torch's names for the devices meant; `cuda` means every GPU. torch is imported only where there may be one."""
    choice = choice.lower()
    if not re.fullmatch(r"auto|cpu|mps|cuda(:\d+)?", choice):
        raise UsageError(f"--device must be auto, cpu, cuda, cuda:N or mps, not {choice!r}.")
    if choice == "cpu" or (choice == "auto" and not _has_nvidia_driver()):
        return ["cpu"]
    import torch

    found = [f"cuda:{number}" for number in range(torch.cuda.device_count() if torch.cuda.is_available() else 0)]
    if choice == "auto":
        return found or ["cpu"]
    found += ["mps"] * torch.backends.mps.is_available()
    if chosen := [name for name in found if choice in (name, name.split(":")[0])]:
        return chosen
    raise RssegError(f"--device {choice} is not available. torch finds: {', '.join(['cpu', *found])}.")


def _has_nvidia_driver() -> bool:
    files = [
        "/proc/driver/nvidia/version",
        "/dev/nvidiactl",
        "/dev/dxg",
        f"{os.environ.get('SYSTEMROOT')}/System32/nvcuda.dll",
    ]
    return any(Path(file).exists() for file in files)


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def keep_freed_memory(megabytes: int) -> None:
    """glibc hands each large array back to the system, and then pays a page fault for every 4 kB of the next."""
    if sys.platform == "linux" and platform.libc_ver()[0] == "glibc":
        with suppress(OSError):
            libc = ctypes.CDLL("libc.so.6")
            libc.mallopt(-1, megabytes * 2**20)  # M_TRIM_THRESHOLD
            libc.mallopt(-3, megabytes * 2**20)  # M_MMAP_THRESHOLD
