"""Running calls on another thread while a block runs on this one."""

import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import contextmanager

_POOL = ThreadPoolExecutor(64, thread_name_prefix="meanwhile")  # a thread starts only when none is idle


@contextmanager
def in_background[Result](work: Callable[..., Result], *arguments: object) -> Iterator[Future[Result]]:
    """Run `work` beside the block. However the block ends, `work` has too, so it never outlasts a transaction."""
    running = _POOL.submit(work, *arguments)
    try:
        yield running
    finally:
        wait([running])
    running.result()


@contextmanager
def read_ahead[Item](items: Iterator[Item]) -> Iterator[Iterator[Item]]:
    """The same items, none of them None, each made while the one before is in use. That ends with the block."""
    with ThreadPoolExecutor(1, thread_name_prefix="ahead") as thread:

        def ahead() -> Iterator[Item]:
            coming = thread.submit(next, items, None)
            while (item := coming.result()) is not None:
                coming = thread.submit(next, items, None)
                yield item

        yield ahead()


@contextmanager
def repeatedly(work: Callable[[], None], seconds: float) -> Iterator[None]:
    """Call `work` beside the block, with pauses of `seconds`. At its end, a call that hangs is soon left behind."""
    stop = threading.Event()

    def repeat() -> None:
        while not stop.is_set():
            work()
            stop.wait(seconds)

    thread = threading.Thread(target=repeat, name=work.__qualname__, daemon=True)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join(5)
