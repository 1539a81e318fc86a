"""Waiting for a server and computing at the same time."""

from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from typing import TypeVar

Result = TypeVar("Result")


@contextmanager
def meanwhile(work: Callable[..., Result], *arguments: object) -> Iterator[Future[Result]]:
    """Run `work` beside the block. However the block ends, `work` has too, so it never outlasts a transaction."""
    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(work, *arguments)
        yield running
    running.result()
