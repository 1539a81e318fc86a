from dataclasses import replace

import numpy as np
import pytest

from streamrec.ranking.republish import due
from streamrec.settings.ranking import RankingSettings
from streamrec.signals.snapshot import NO_TREND, HalfLives
from tests import planted
from tests.planted import DAY, HOUR, MINUTE, START


@pytest.fixture(scope="module")
def model():
    return planted.model_of(*planted.tastes(users=50), half_lives=HalfLives(480.0, 7680.0))


def republished_after(model, **settings):
    """How long after a user's one event each of their lists is ranked, with a trend every five minutes."""
    times, settings = [0], RankingSettings(**settings)
    for elapsed in range(0, 9 * DAY, 5 * MINUTE):
        trend = replace(NO_TREND, as_of=START + elapsed)
        if due(np.array([START]), np.array([START + times[-1]]), model, trend, settings)[0]:
            times.append(elapsed)
    return np.array(times[1:])


def test_republishing_backs_off_and_ends(model):
    times = republished_after(model)
    assert times[0] == 5 * MINUTE and 6 * DAY < times[-1] <= 7 * DAY
    assert len(times) < 60 and (np.diff(times) <= times[1:] / 8 + 5 * MINUTE).all()


def test_a_slow_trend_needs_only_the_list_to_come_back_to(model):
    away = model.params.away._replace(softness=(1.0,) * len(model.params.away.softness))
    slow = replace(model, params=replace(model.params, half_lives=HalfLives(1e8, 1e9), away=away))
    assert republished_after(slow).tolist() == [HOUR // 2]


@pytest.mark.parametrize("off", [{"republish_per_second": 0}, {"republish_window_seconds": 0}, {"plain_fold_in": True}])
def test_settings_turn_republishing_off(model, off):
    assert not len(republished_after(model, **off))
