"""Where results go, when an existing one will do, and how one appears whole or not at all."""

import hashlib
import json
import os
import re
import shutil
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from rsseg_cli import __version__
from rsseg_cli.errors import RssegError, UsageError

MARK = "RSSEG_FINGERPRINT"
_STALE = (".aux.xml", ".ovr", ".msk", "-wal", "-shm")  # Left from an earlier file, these would override the new one.


def fingerprint(*parts: object) -> str:
    text = json.dumps([__version__, *parts], default=str, sort_keys=True)
    return hashlib.sha256(text.encode()).hexdigest()[:32]


def mark_in_text(path: Path) -> str | None:
    """The fingerprint of a file that has it in plain text near its start."""
    with suppress(OSError), path.open("rb") as file:
        found = re.search(rf"{MARK}=(\w{{32}})".encode(), file.read(2**16))
        return found and found[1].decode()
    return None


def is_folder(output: str | Path) -> bool:
    return str(output).endswith(("/", os.sep)) or Path(output).is_dir()


def output_paths(stems: Sequence[str], output: str | Path | None, label: str) -> list[Path]:
    """A GeoTIFF's path for each stem: the file named, DIR/STEM.tif, or STEM_LABEL.tif here."""
    if output is not None and not is_folder(output) and Path(output).suffix:
        if len(stems) > 1:
            raise UsageError(f"-o {output} names one file, but there are {len(stems)} scenes. Name a folder, as DIR/.")
        if Path(output).suffix.lower() not in (".tif", ".tiff"):
            raise UsageError(f"-o {output} must end in .tif, or in / for a folder. `rsseg export` makes other formats.")
        return [Path(output)]
    paths = [Path(f"{stem}_{label}.tif") if output is None else Path(output, f"{stem}.tif") for stem in stems]
    refuse_collisions(paths)
    return paths


def companion(path: Path, kind: str) -> Path:
    """Where a map's confidence, probabilities or edges lie."""
    return path.with_name(f"{path.stem.removesuffix('_classes')}_{kind}.tif")


def pictures(model: Path) -> list[Path]:
    """Where a model's training curves and validation picture lie."""
    return [model.with_name(f"{model.stem}_{name}.png") for name in ("curves", "validation")]


def refuse_collisions(paths: Iterable[Path]) -> None:
    counts = Counter(str(path).casefold() for path in paths)  # Many file systems ignore case.
    if repeated := [path for path, count in counts.items() if count > 1]:
        raise RssegError(f"Several inputs would be written to {repeated[0]}. Rename them, or run them separately.")


def protect(inputs: Iterable[str | Path], outputs: Iterable[Path]) -> None:
    """Refuse to replace an input, under any of its names."""
    existing = {_identity(path): path for path in outputs if path.exists()}
    for source in map(Path, inputs if existing else ()):
        if source.exists() and (path := existing.get(_identity(source))):
            raise RssegError(f"{path} is an input, and an input is never replaced. Choose another -o.")


def _identity(path: Path) -> object:
    status = path.stat()
    return (status.st_dev, status.st_ino) if status.st_ino else path.resolve()


def finished(path: Path, mark: str, read_mark: Callable[[Path], str | None], overwrite: bool) -> bool:
    """Whether `path` already holds this very result. Any other file there is an error, unless it may be replaced."""
    if path.is_dir():
        raise RssegError(f"{path} is a folder. Choose another -o.")
    if overwrite or not path.exists():
        home = next(folder for folder in path.absolute().parents if folder.exists())
        if not (home.is_dir() and os.access(home, os.W_OK)):  # Better now than after the work.
            raise RssegError(f"{path} cannot be written: {home} is not a writable folder. Choose another -o.")
        return False
    with suppress(RssegError):
        if read_mark(path) == mark:
            return True
    raise RssegError(f"{path} exists, and was not made from these inputs and settings. --overwrite replaces it.")


@dataclass(frozen=True)
class Workshop:
    """A hidden folder beside an output. Files in `drafts` take their final place together."""

    drafts: Path
    kept: Path  # Work here survives an interruption, for the next run with the same fingerprint.


def kept_folder(path: Path, mark: str) -> Path:
    return path.absolute().with_name(f".{path.name}.rsseg") / f"kept-{mark}"


@contextmanager
def workshop(path: Path, mark: str = "", *, afresh: bool = False) -> Iterator[Workshop]:
    """Make `path` and its companions. A second run on the same path waits here for the first."""
    kept = kept_folder(path, mark)
    home, shop = kept.parent, Workshop(kept.with_name("drafts"), kept)
    with _locked(home, path):
        try:
            for folder in home.iterdir():
                if folder.is_dir() and (afresh or folder != shop.kept):
                    shutil.rmtree(folder)
            shop.drafts.mkdir()
            yield shop
            publish(shop.drafts, path.parent, last=path.name)
            shutil.rmtree(shop.kept, ignore_errors=True)
        except OSError as error:
            raise RssegError(f"{path} could not be written: {error}.") from error
        finally:
            shutil.rmtree(shop.drafts, ignore_errors=True)


def produce(
    path: Path, mark: str, read_mark: Callable[[Path], str | None], overwrite: bool, write: Callable[[Path], object]
) -> Path:
    """Have `write` make a draft of `path`, unless that already holds this result."""
    if not finished(path, mark, read_mark, overwrite):
        with workshop(path) as shop:
            if not finished(path, mark, read_mark, overwrite):  # Another run may have just made it.
                write(shop.drafts / path.name)
    return path


def publish(drafts: Path, folder: Path, last: str = "") -> None:
    names = sorted((file.name for file in drafts.iterdir()), key=lambda name: name == last)
    sidecars = {name + suffix for name in names for suffix in _STALE}
    sidecars |= {
        name[:-3] + suffix for name in names if name.endswith(".shp") for suffix in ("prj", "qix", "sbn", "sbx")
    }
    for stale in sidecars.difference(names):
        (folder / stale).unlink(missing_ok=True)
    for name in names:
        (drafts / name).replace(folder / name)


@contextmanager
def _locked(home: Path, path: Path) -> Iterator[None]:
    from filelock import FileLock

    lock = FileLock(home / "lock", thread_local=False)
    while not lock.is_locked:
        try:
            home.mkdir(parents=True, exist_ok=True)
            lock.acquire()
        except OSError as error:
            if not (isinstance(error, FileNotFoundError) and home.parent.is_dir()):  # That is another run tidying up.
                raise RssegError(f"{path} cannot be written: {error.strerror}. Choose another -o.") from error
    try:
        yield
    finally:
        with suppress(OSError):
            (home / "lock").unlink()
        lock.release()
        with suppress(OSError):
            home.rmdir()
