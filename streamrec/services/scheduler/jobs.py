"""Running the scheduler's jobs often while anything is happening, and seldom while nothing is."""

from collections.abc import Callable, Mapping
from datetime import UTC, datetime

from apscheduler.schedulers.background import BackgroundScheduler
from apscheduler.triggers.interval import IntervalTrigger


class Jobs:
    """Each job comes with its interval in seconds when busy, and when quiet. No job runs beside itself."""

    def __init__(self, intervals: Mapping[Callable[[], None], tuple[float, float]]) -> None:
        self._scheduler = BackgroundScheduler(timezone=UTC, job_defaults={"misfire_grace_time": None})
        self._jobs = [
            (self._scheduler.add_job(work, "interval", seconds=quiet), busy, quiet)
            for work, (busy, quiet) in intervals.items()
        ]
        self._busy = False
        self._scheduler.start()

    def pace(self, busy: bool) -> None:
        """On turning busy, the jobs that have been slowed run at once."""
        if busy != self._busy:
            self._busy = busy
            for job, short, long in self._jobs:
                if short != long:
                    trigger = IntervalTrigger(seconds=short if busy else long, timezone=UTC)
                    now = datetime.now(UTC)
                    job.modify(trigger=trigger, next_run_time=now if busy else now + trigger.interval)

    def shutdown(self) -> None:
        """Wait for those that are running."""
        self._scheduler.shutdown()
