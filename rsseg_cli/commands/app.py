"""The `rsseg` command: its verbs, and how failures become messages and exit codes."""

import logging
import os
import sys
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated

import typer

from rsseg_cli import __version__
from rsseg_cli.console import log
from rsseg_cli.errors import RssegError, UsageError

VERBS = ("indices", "predict", "evaluate", "train", "tile", "mosaic", "export", "sample", "info", "models")

app = typer.Typer(
    no_args_is_help=True, pretty_exceptions_enable=False, context_settings={"help_option_names": ["-h", "--help"]}
)
for verb in VERBS:
    app.command(verb)(import_module(f"rsseg_cli.commands.{verb}").command)


def _print_version(asked: bool) -> None:
    if asked:
        print(f"rsseg {__version__}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[
        bool, typer.Option("--version", metavar="", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
    debug: Annotated[bool, typer.Option("--debug", metavar="", help="Show the traceback of an error.")] = False,
) -> None:
    """Land-cover maps from aerial and satellite imagery."""


class _Notes(logging.Handler):
    """Looks up standard error at each note, so that a progress bar can redirect it."""

    def emit(self, record: logging.LogRecord) -> None:
        print(f"{'warning: ' * (record.levelno >= logging.WARNING)}{record.getMessage()}", file=sys.stderr)


def _settle_proj() -> None:
    """Wheels bring their own PROJ database, and fail on that of another program, such as PostGIS."""
    os.environ["PROJ_NETWORK"] = "OFF"
    if (rasterio := find_spec("rasterio")) and Path(rasterio.origin or "x").with_name("proj_data").is_dir():
        for name in ("PROJ_LIB", "PROJ_DATA"):
            os.environ.pop(name, None)


def main() -> None:
    _settle_proj()
    arguments = [word for word in sys.argv[1:] if word != "--debug"]  # It may stand anywhere.
    log.handlers = [_Notes()]
    log.setLevel(logging.INFO)
    log.propagate = False
    try:
        app(arguments, prog_name="rsseg")
    except Exception as error:
        if "--debug" in sys.argv:
            raise
        expected = isinstance(error, RssegError | OSError)
        message = error if expected else f"{type(error).__name__}: {error} (--debug shows where)"
        print(f"rsseg: {message}", file=sys.stderr)
        sys.exit(2 if isinstance(error, UsageError) else 1)
