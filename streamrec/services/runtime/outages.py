"""Which of a service's jobs keep failing, and why."""

import time
from typing import NamedTuple

LASTING_SECONDS = 10  # a rebalance, a change of leader or a lost lock is over sooner


class _Streak(NamedTuple):
    first: float
    last: float
    cause: str


class Outages:
    """Threads may share one."""

    def __init__(self) -> None:
        self._streaks: dict[str, _Streak] = {}

    def failed(self, job: str, cause: str) -> bool:
        """Returns whether the cause is news."""
        now, before = time.monotonic(), self._streaks.get(job)
        self._streaks[job] = _Streak(before.first if before else now, now, cause)
        return not before or before.cause != cause

    def recovered(self, job: str) -> None:
        self._streaks.pop(job, None)

    def is_failing(self, job: str) -> bool:
        return job in self._streaks

    def forget(self) -> None:
        """For when Postgres is back: a job that has not been tried since says nothing of the present."""
        self._streaks.clear()

    @property
    def current(self) -> str | None:
        """The cause of any job that failed when it was last tried."""
        return next((streak.cause for streak in self._streaks.copy().values()), None)

    @property
    def lasting(self) -> str | None:
        """The cause of any job that has failed at every try for some time."""
        return next((s.cause for s in self._streaks.copy().values() if s.last - s.first >= LASTING_SECONDS), None)
