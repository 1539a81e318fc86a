"""Running one call on another thread while a block runs on this one."""

from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import contextmanager
from typing import TypeVar

Result = TypeVar("Result")

_POOL = ThreadPoolExecutor(64, thread_name_prefix="meanwhile")  # a thread starts only when none is idle


@contextmanager
def in_background(work: Callable[..., Result], *arguments: object) -> Iterator[Future[Result]]:
    """Run `work` beside the block. However the block ends, `work` has too, so it never outlasts a transaction."""
    running = _POOL.submit(work, *arguments)
    try:
        yield running
    finally:
        wait([running])
    running.result()
