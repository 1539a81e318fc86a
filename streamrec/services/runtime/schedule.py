"""When a retrain is due. It is worked out from stored times, so restarts and replicas neither skip nor double one."""

import re
from datetime import UTC, datetime, timedelta, tzinfo

from apscheduler.triggers.base import BaseTrigger
from apscheduler.triggers.combining import OrTrigger
from apscheduler.triggers.cron import CronTrigger
from apscheduler.triggers.interval import IntervalTrigger
from apscheduler.util import astimezone

from streamrec.errors import StreamrecError
from streamrec.settings.services import SchedulerSettings
from streamrec.store.models import Version
from streamrec.store.retrains import Retrain

_PAUSE = timedelta(minutes=1)  # between retrains that the clock did not ask for
_LONGEST_RETRY = timedelta(hours=1)
_WEEKDAYS = ["mon", "tue", "wed", "thu", "fri", "sat", "sun"]


class _WallClockTrigger(BaseTrigger):
    """Fires once for each time on the zone's clocks: the first time that they show it, or late if they skip it."""

    def __init__(self, in_utc: BaseTrigger, zone: tzinfo) -> None:
        self._in_utc, self._zone = in_utc, zone

    def get_next_fire_time(self, previous_fire_time: datetime | None, now: datetime) -> datetime | None:
        after = min(previous_fire_time or now, now).astimezone(UTC)
        # Wall times are matched as if they were UTC, which never jumps. The day before's offset covers a skipped one.
        offsets = ((after - timedelta(days=days)).astimezone(self._zone).utcoffset() for days in (0, 1))
        wall = after + min(offset or timedelta() for offset in offsets)
        while wall := self._in_utc.get_next_fire_time(None, wall + timedelta(microseconds=1)):
            if (moment := wall.replace(tzinfo=self._zone).astimezone(UTC)) > after:
                return moment
        return None


def trigger_for(settings: SchedulerSettings) -> BaseTrigger:
    """The schedule of retrains. Raises `StreamrecError` if it is malformed, or names a day that never comes."""
    try:
        zone = astimezone(settings.timezone)
        if settings.retrain_cron is None:
            return IntervalTrigger(seconds=settings.retrain_interval_seconds, timezone=UTC)
        if len(fields := settings.retrain_cron.split()) != 5:
            raise ValueError("write five fields: minute, hour, day, month and weekday")
        minute, hour, day, month, weekday = *fields[:4], _listed_weekdays(fields[4])
        # As in cron, a day of the month and a weekday are alternatives.
        days = [(day, weekday)] if "*" in (day, weekday) else [(day, "*"), ("*", weekday)]
        trigger = OrTrigger([CronTrigger.from_crontab(f"{minute} {hour} {d} {month} {w}", UTC) for d, w in days])
        if trigger.get_next_fire_time(None, datetime.now(UTC)) is None:
            raise ValueError("that month has no such day")
        return _WallClockTrigger(trigger, zone)
    except (ValueError, LookupError, OSError) as error:
        raise StreamrecError(f"bad setting scheduler.retrain_cron or scheduler.timezone: {error}") from None


def _listed_weekdays(field: str) -> str:
    """Spell out ranges. APScheduler's week starts on Monday, so it refuses one that runs past Sunday."""
    if re.search(r"\d", field):
        raise ValueError("write weekdays by name, such as mon-fri: numbers differ between crons")

    def spelled(span: re.Match[str]) -> str:
        first, last = map(_WEEKDAYS.index, span.groups())
        return ",".join(_WEEKDAYS[(first + n) % 7] for n in range((last - first) % 7 + 1))

    name = "|".join(_WEEKDAYS)
    return re.sub(f"({name})-({name})", spelled, field.lower())


def retrains_overdue(settings: SchedulerSettings, since: datetime, now: datetime) -> bool:
    """Whether two scheduled times have passed: one may belong to a retrain that is still running."""
    try:
        trigger = trigger_for(settings)
    except StreamrecError:  # no scheduler starts with these settings
        return True
    first = trigger.get_next_fire_time(since, now)
    second = first and first <= now and trigger.get_next_fire_time(first, now)
    return bool(second and second <= now)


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
