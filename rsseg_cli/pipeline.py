"""Running the stages of a stream side by side, in order and in bounded memory."""

from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from queue import SimpleQueue
from typing import TypeVar

A = TypeVar("A")
B = TypeVar("B")


@contextmanager
def borrowed(pool: SimpleQueue[A]) -> Iterator[A]:
    item = pool.get()
    try:
        yield item
    finally:
        pool.put(item)


def ahead(function: Callable[[A], B], items: Iterable[A], threads: int, spare: int = 1) -> Generator[B, None, None]:
    """Like `map`, but working in threads on the next `threads + spare` items."""
    pool = ThreadPoolExecutor(threads)
    pending: deque[Future[B]] = deque()
    try:
        for item in items:
            pending.append(pool.submit(function, item))
            while pending and (len(pending) >= threads + spare or pending[0].done()):
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)
