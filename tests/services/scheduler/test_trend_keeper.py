import itertools

import numpy as np
import pytest

from streamrec.services.scheduler.trend_keeper import TrendKeeper
from streamrec.signals.snapshot import Trend
from streamrec.store import trend
from streamrec.store.database import ContentionError
from tests.logs import START, clicks


def stored(system):
    return Trend.from_bytes(system.sql("SELECT data FROM trend")[0][0])


@pytest.mark.parametrize(("step", "call"), [("peek", 0), ("dequeue", 1), ("publish", 0)])
def test_a_lock_timeout_costs_no_recount_and_counts_nothing_twice(system, monkeypatch, step, call):
    system.load(clicks(100))
    keeper, calls, real = TrendKeeper(system.deployment), itertools.count(), getattr(trend, step)
    keeper.step()
    system.load(clicks(300, seed=1, start=START + 100))

    def times_out_once(*arguments):
        result = real(*arguments)
        if next(calls) == call:
            raise ContentionError("lock timeout")
        return result

    monkeypatch.setattr(trend, step, times_out_once)
    monkeypatch.setattr(keeper, "recount", lambda half_lives: pytest.fail("recounted"))
    with pytest.raises(ContentionError):
        keeper.step()
    keeper.step()
    counted = stored(system)
    TrendKeeper(system.deployment).step()
    np.testing.assert_allclose(counted.log_counts, stored(system).log_counts, atol=1e-4)
