"""The errors that users are meant to read. A message names the file, the cause and the fix."""

from pathlib import Path


class RssegError(Exception):
    """A failure that the user can act on."""


class UsageError(RssegError):
    """Options that make no sense, alone or together."""


class DamagedFile(RssegError):
    """A raster that opened, but whose pixels cannot all be read."""

    def __init__(self, message: str, path: str) -> None:
        super().__init__(message, path)
        self.message = message
        self.path = path

    def __str__(self) -> str:
        return self.message


class BatchError(RssegError):
    """Some inputs of a batch failed. The others finished, and their outputs are in `written`."""

    def __init__(self, failures: list[str], written: list[Path]) -> None:
        super().__init__(failures, written)
        self.failures = failures
        self.written = written

    def __str__(self) -> str:
        return "\n".join(self.failures)
