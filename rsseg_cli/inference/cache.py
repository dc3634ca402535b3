"""The cache of compiled graphs. It is only a speed-up, so its failures are passed over."""

import os
import uuid
import zlib
from contextlib import suppress
from pathlib import Path

import numpy as np
from platformdirs import user_cache_path

_KEPT = 12  # The least recently used go.


def _path(key: str) -> Path:
    return Path(os.environ.get("RSSEG_CACHE") or user_cache_path("rsseg")) / f"{key}.blob"


def fetch(key: str) -> np.ndarray | None:
    """The bytes stored under a fingerprint, if they are whole. Damaged weights would give a wrong map."""
    try:
        data = np.fromfile(_path(key), np.uint8)
    except OSError:
        return None
    with suppress(OSError):
        os.utime(_path(key))
    return data[:-4] if data[-4:].tobytes() == zlib.crc32(data[:-4].data).to_bytes(4) else None


def store(key: str, data: memoryview) -> None:
    draft = _path(uuid.uuid4().hex)
    with suppress(OSError):
        draft.parent.mkdir(parents=True, exist_ok=True)
        try:
            with draft.open("wb") as file:
                file.writelines([data, zlib.crc32(data).to_bytes(4)])
            draft.replace(_path(key))
        finally:
            draft.unlink(missing_ok=True)
        for old in sorted(draft.parent.glob("?" * 32 + ".blob"), key=lambda file: file.stat().st_mtime)[:-_KEPT]:
            old.unlink()
