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
    ],
)
def test_cron_means_what_it_means_elsewhere(cron, zone, hours):
    assert [cause(h, retrain_cron=cron, timezone=zone) for h in (hours - 0.01, hours)] == [None, "schedule"]


@pytest.mark.parametrize("settings", [{"retrain_cron": "0 3 * * 1"}, {"retrain_cron": "daily"}, {"timezone": "Mars"}])
def test_a_bad_schedule_is_named(settings):
    with pytest.raises(StreamrecError, match="retrain_cron"):
        trigger_for(SchedulerSettings(**settings))


def test_a_log_that_has_doubled_is_retrained_early():
    assert [cause(1, logged=logged) for logged in (199, 200)] == [None, "the log has grown"]
    assert cause(1, logged=200, retrain_on_growth=0) is None


def test_failures_are_retried_ever_less_often():
    assert [cause(3 / 60, ["failed"] * n + ["live"]) for n in (1, 2, 3)] == ["retry", "retry", None]
