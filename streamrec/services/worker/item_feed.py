"""Applying items beside events, so that a busy stock feed does not hold up lists."""

import time
from collections.abc import Callable, Collection
from concurrent.futures import Future, ThreadPoolExecutor, wait

from streamrec.broker.consumer import Fetched

_GATHER_SECONDS = 0.25
_MOST_HELD = 2_000


class ItemFeed:
    """Holds the records of item topics for a moment, and applies them on a thread of its own, a batch at a time."""

    def __init__(self, topics: Collection[str], apply: Callable[[Fetched], None]) -> None:
        self._topics, self._apply = topics, apply
        self._thread = ThreadPoolExecutor(1, thread_name_prefix="items")
        self._held: Fetched | None = None
        self._in_flight: Future[None] | None = None
        self._sent_at = 0.0

    def close(self) -> None:
        self._thread.shutdown()

    def take_from(self, fetched: Fetched | None) -> Fetched | None:
        """Keep the items, and return the rest. Raises what applying an earlier batch raised."""
        if items := fetched and fetched.where(lambda topic: topic in self._topics):
            self._held = self._held.followed_by(items) if self._held else items
        idle = self._in_flight is None or self._in_flight.done()
        full = self._held is not None and sum(map(len, self._held.records.values())) >= _MOST_HELD
        if full or (idle and time.monotonic() > self._sent_at + _GATHER_SECONDS):
            self._send()
        return fetched.where(lambda topic: topic not in self._topics) if fetched else None

    @property
    def unapplied(self) -> Collection[str]:
        """The topics whose stored offsets may lag behind what has been taken."""
        return self._topics if self._held or self._in_flight else ()

    def flush(self) -> None:
        """Return once all that was taken is applied."""
        self._send()
        self._send()

    def drop(self) -> None:
        """Forget what is not applied, for a worker that will read it again."""
        wait([self._in_flight] if self._in_flight else [])
        self._held = self._in_flight = None

    def _send(self) -> None:
        """Await the batch in flight, and start the next."""
        in_flight, self._in_flight = self._in_flight, None
        if in_flight:
            in_flight.result()
        if self._held:
            self._in_flight, self._held = self._thread.submit(self._apply, self._held), None
            self._sent_at = time.monotonic()
