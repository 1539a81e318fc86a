"""When a retrain is due. It is worked out from stored times, so restarts and replicas neither skip nor double one."""

import re
from datetime import datetime, timedelta

from apscheduler.triggers.base import BaseTrigger
from apscheduler.triggers.combining import OrTrigger
from apscheduler.triggers.cron import CronTrigger
from apscheduler.triggers.interval import IntervalTrigger

from streamrec.errors import StreamrecError
from streamrec.settings.services import SchedulerSettings
from streamrec.store.models import Version
from streamrec.store.retrains import Retrain

_PAUSE = timedelta(minutes=1)  # between retrains that the clock did not ask for
_LONGEST_RETRY = timedelta(hours=1)


def trigger_for(settings: SchedulerSettings) -> BaseTrigger:
    try:
        if settings.retrain_cron is None:
            return IntervalTrigger(seconds=settings.retrain_interval_seconds, timezone=settings.timezone)
        minute, hour, day, month, weekday = settings.retrain_cron.split()
        if re.search(r"\d", weekday):
            raise ValueError("write weekdays by name, such as mon-fri: numbers differ between crons")
        # As in cron, a day of the month and a weekday are alternatives.
        days = [(day, weekday)] if "*" in (day, weekday) else [(day, "*"), ("*", weekday)]
        return OrTrigger(
            [CronTrigger.from_crontab(f"{minute} {hour} {d} {month} {w}", settings.timezone) for d, w in days]
        )
    except (ValueError, LookupError) as error:
        raise StreamrecError(f"bad setting scheduler.retrain_cron or scheduler.timezone: {error}") from None


def cause_to_retrain(
    trigger: BaseTrigger,
    settings: SchedulerSettings,
    recent: list[Retrain],
    newest: Version | None,
    logged: int,
    now: datetime,
) -> str | None:
    """`recent` is newest first. `newest` is the last model made, whether or not it went live."""
    if logged < settings.min_events or any(job.finished_at is None for job in recent):
        return None
    if not recent:
        return "schedule" if newest else "first model"
    last = recent[0]
    rested = now - (last.finished_at or now)
    if (next_time := trigger.get_next_fire_time(last.requested_at, now)) and next_time <= now:
        return "schedule"
    if last.status == "failed":
        failures = next((n for n, job in enumerate(recent) if job.status != "failed"), len(recent))
        return "retry" if rested >= min(_PAUSE * 2 ** (failures - 1), _LONGEST_RETRY) else None
    if newest is None:
        return "first model" if rested >= _PAUSE or last.cause == "operator" else None
    if settings.retrain_on_growth and logged >= newest.events * settings.retrain_on_growth and rested >= _PAUSE:
        return "the log has grown"
    return None
