from datetime import UTC, datetime, timedelta
from types import SimpleNamespace

import pytest

from streamrec.errors import StreamrecError
from streamrec.services.runtime.schedule import cause_to_retrain, trigger_for
from streamrec.settings.services import SchedulerSettings

FRIDAY_NOON = datetime(2026, 3, 6, 12, tzinfo=UTC)


def cause(hours_later, statuses=("live",), logged=100, **settings):
    settings = SchedulerSettings(**settings)
    recent = [
        SimpleNamespace(requested_at=FRIDAY_NOON, finished_at=FRIDAY_NOON, status=s, cause="schedule") for s in statuses
    ]
    newest = SimpleNamespace(events=100) if "live" in statuses else None
    return cause_to_retrain(
        trigger_for(settings), settings, recent, newest, logged, FRIDAY_NOON + timedelta(hours=hours_later)
    )


def test_the_first_model_waits_only_for_enough_data():
    assert [cause(0, [], logged) for logged in (19, 20)] == [None, "first model"]


def test_an_overdue_retrain_is_due_however_long_the_scheduler_was_down():
    assert [cause(hours) for hours in (23.9, 24, 1000)] == [None, "schedule", "schedule"]


@pytest.mark.parametrize(
    ("cron", "zone", "hours"),
    [
        ("30 3 * * *", "UTC", 15.5),
        ("0 3 * * mon", "UTC", 63),
        ("0 3 * * *", "Asia/Tokyo", 6),
        ("0 3 7 * mon", "UTC", 15),
        ("0 3 * * sun-thu", "UTC", 39),
        ("0 3 * * FRI-MON", "UTC", 15),
    ],
)
def test_cron_means_what_it_means_elsewhere(cron, zone, hours):
    assert [cause(h, retrain_cron=cron, timezone=zone) for h in (hours - 0.01, hours)] == [None, "schedule"]


@pytest.mark.parametrize(
    "settings",
    [{"retrain_cron": cron} for cron in ("0 3 * * 1", "daily", "0 3 30 2 *", "0 3 * * sun-day")]
    + [{"timezone": zone} for zone in ("Mars", "Europe")],
)
def test_a_bad_schedule_is_named(settings):
    with pytest.raises(StreamrecError, match="retrain_cron"):
        trigger_for(SchedulerSettings(**settings))


def test_a_log_that_has_doubled_is_retrained_early():
    assert [cause(1, logged=logged) for logged in (199, 200)] == [None, "the log has grown"]
    assert cause(1, logged=200, retrain_on_growth=0) is None


def test_failures_are_retried_ever_less_often():
    assert [cause(3 / 60, ["failed"] * n + ["live"]) for n in (1, 2, 3)] == ["retry", "retry", None]


def fire_times(cron, zone, start, count):
    trigger, times = trigger_for(SchedulerSettings(retrain_cron=cron, timezone=zone)), [datetime.fromisoformat(start)]
    for _ in range(count):
        times.append(trigger.get_next_fire_time(times[-1], times[-1] + timedelta(days=9)))
    return times[1:]


@pytest.mark.parametrize("first", range(7))
def test_every_range_of_weekdays_is_read(first):
    week = ["mon", "tue", "wed", "thu", "fri", "sat", "sun"] * 2
    for last in range(first, first + 7):
        times = fire_times(f"0 3 * * {week[first]}-{week[last]}", "UTC", "2026-03-06T12:00Z", 7)
        assert {week[time.weekday()] for time in times} == set(week[first : last + 1])


@pytest.mark.parametrize(
    ("start", "expected"),
    [
        ("2026-10-24T12:00Z", ["2026-10-25T00:30Z", "2026-10-26T01:30Z"]),  # 02:30 comes twice
        ("2026-10-25T01:10Z", ["2026-10-26T01:30Z", "2026-10-27T01:30Z"]),  # after a retrain in the repeated hour
        ("2026-03-28T12:00Z", ["2026-03-29T01:30Z", "2026-03-30T00:30Z"]),  # 02:30 never comes
        ("2026-03-29T01:10Z", ["2026-03-29T01:30Z", "2026-03-30T00:30Z"]),
    ],
)
def test_a_daily_retrain_runs_once_on_the_nights_that_clocks_change(start, expected):
    assert fire_times("30 2 * * *", "Europe/Berlin", start, 2) == list(map(datetime.fromisoformat, expected))
