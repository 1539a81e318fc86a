import errno
import math
import tempfile
from contextlib import closing

import numpy as np
import polars as pl
import pytest

from streamrec.errors import OutageError
from streamrec.history.histories import Histories
from streamrec.history.observations import observe
from streamrec.services.runtime import spill
from streamrec.services.scheduler.trend_keeper import TrendKeeper
from streamrec.signals.registry import TrendCounts
from streamrec.signals.snapshot import DEFAULT_HALF_LIVES, Trend
from streamrec.store import log, state
from tests import planted
from tests.logs import START, click, clicks


@pytest.mark.parametrize("at_once", [7, math.inf])
def test_each_part_comes_back_whole_and_in_order(monkeypatch, at_once):
    monkeypatch.setattr(spill, "_IN_MEMORY_BYTES", 2000)
    with closing(spill.Spill()) as rows:
        for chunk in pl.DataFrame({"n": range(100)}).iter_slices(30):
            rows.add(chunk, pl.col("n") % 3 * 2)
        found = {part: [batch["n"].to_list() for batch in rows.read(part, at_once)] for part in rows.parts}
    assert {part: np.concatenate(batches).tolist() for part, batches in found.items()} == {
        2 * rest: list(range(rest, 100, 3)) for rest in range(3)
    }
    assert all(0 < len(batch) <= at_once for batches in found.values() for batch in batches)


def test_a_full_disk_is_named(monkeypatch):
    def full(*arguments):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(tempfile.SpooledTemporaryFile, "flush", full)
    with closing(spill.Spill()) as rows, pytest.raises(OutageError, match=r"No space left.*TMPDIR"):
        rows.add(pl.DataFrame({"n": [1]}), pl.col("n"))


def test_a_recount_in_parts_counts_every_person_once_and_no_bot(make_system, monkeypatch):
    system = make_system(events={"max_items_per_user": 100})
    system.load(clicks(1500) + [click("bot", f"i{n}", timestamp=START + n) for n in range(101)])
    monkeypatch.setattr(log, "EVENTS_PER_PART", 400)
    monkeypatch.setattr(log, "_PAGES_AT_ONCE", 2)
    keeper, expected = TrendKeeper(system.deployment), TrendCounts(DEFAULT_HALF_LIVES)
    keeper.recount(DEFAULT_HALF_LIVES)

    people = np.array(system.sql("SELECT key FROM users WHERE id <> 'bot'")).ravel()
    with system.deployment.database.transaction() as tx:
        events = planted.joined(*log.read(tx, people, state.read(tx)))
    expected.add(observe(Histories.empty(len(people)), events))
    found, wanted = Trend.from_bytes(keeper.snapshot()), expected.snapshot()
    np.testing.assert_allclose(found.log_counts, wanted.log_counts, atol=1e-5)
    np.testing.assert_allclose(planted.followers(found).support, planted.followers(wanted).support, rtol=1e-5)
