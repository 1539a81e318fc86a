import itertools

import numpy as np
import pytest

from streamrec.arrays.attributes import attributes_of, restored
from streamrec.arrays.packing import pack, unpack
from streamrec.broker.publisher import Publisher
from streamrec.history.histories import Events, Histories
from streamrec.history.observations import observe
from streamrec.progress import no_progress
from streamrec.services.admin import versions
from streamrec.services.admin.erase import erase
from streamrec.services.admin.rebuild import rebuild
from streamrec.services.scheduler import stored_counts, trend_keeper
from streamrec.services.scheduler.stored_counts import StoredCounts
from streamrec.services.scheduler.trend_keeper import TrendKeeper
from streamrec.signals.registry import TrendCounts
from streamrec.signals.snapshot import DEFAULT_HALF_LIVES, HalfLives, Trend
from streamrec.store import log, trend
from streamrec.store.database import ContentionError
from tests.logs import START, click, clicks


def stored(system):
    return Trend.from_bytes(system.sql("SELECT data FROM trend")[0][0])


def assert_is_the_logs(system, half_lives=DEFAULT_HALF_LIVES):
    published, keeper = stored(system), TrendKeeper(system.deployment)
    keeper.recount(half_lives)
    expected = Trend.from_bytes(keeper.snapshot())
    np.testing.assert_allclose(published.log_counts, expected.log_counts, atol=1e-4)
    np.testing.assert_allclose(*(each.counted["followers"]["support"] for each in (published, expected)), atol=1e-4)


@pytest.fixture
def scans(monkeypatch):
    """Gains an entry whenever the whole log is read."""
    made, real = [], log.scan
    monkeypatch.setattr(log, "scan", lambda *arguments: made.append(1) or real(*arguments))
    return made


def started(system):
    """A keeper that has counted some events from the log, and has more in its queue."""
    system.load(clicks(100))
    (keeper := TrendKeeper(system.deployment)).step()
    system.load(clicks(300, seed=1, start=START + 100))
    return keeper


def test_restored_counts_go_on_exactly_as_the_originals():
    rng, original = np.random.default_rng(0), TrendCounts(HalfLives(60, 600))
    events = Events.untyped(
        *rng.integers(50, size=(2, 4000), dtype=np.int32), np.ones(4000, int), np.arange(4000) << 20
    )
    first, later = np.array_split(observe(Histories.empty(50), events), 2)
    original.add(first)
    original.snapshot()
    copy = restored(TrendCounts(HalfLives(60, 600)), unpack(pack(attributes_of(original), compressed=True), "counts"))
    for counts in original, copy:
        counts.add(later)
    assert copy.snapshot().to_bytes() == original.snapshot().to_bytes()
    with pytest.raises(TypeError, match="list cannot be stored"):
        attributes_of({"seen": []})


@pytest.mark.parametrize(("step", "call"), [("peek", 1), ("save_checkpoint", 0), ("publish", 0)])
def test_a_lock_timeout_costs_no_recount_and_counts_nothing_twice(system, monkeypatch, scans, step, call):
    keeper, calls, real = started(system), itertools.count(), getattr(trend, step)
    system.load(clicks(100, seed=2, start=START + 400))

    def times_out_once(*arguments):
        result = real(*arguments)
        if next(calls) == call:
            raise ContentionError("lock timeout")
        return result

    monkeypatch.setattr(trend, step, times_out_once)
    monkeypatch.setattr(stored_counts, "_QUEUE_ROWS", 1)
    monkeypatch.setattr(trend_keeper, "_CHECKPOINT_ROWS", 1)
    with pytest.raises(ContentionError):
        keeper.step()
    keeper.step()
    assert (len(scans), system.sql("SELECT count(*) FROM observations")) == (1, [(0,)])
    assert_is_the_logs(system)


def test_a_restart_reads_no_log_and_rivals_lose_nothing_to_each_other(system, monkeypatch, scans):
    (old := started(system)).step()
    with system.deployment.database.transaction() as tx:
        assert trend.queued(tx) and not trend.oldest_queued(tx)
    system.load(clicks(200, seed=2, start=START + 400))
    monkeypatch.setattr(trend_keeper, "_CHECKPOINT_ROWS", 1)
    TrendKeeper(system.deployment).step()
    with pytest.raises(ContentionError, match="another scheduler"):
        old._counts.save(system.deployment.database)
    system.load(clicks(50, seed=3, start=START + 600))
    old.step()
    assert len(scans) == 1
    assert_is_the_logs(system)


@pytest.mark.parametrize("change", ["code", "weights", "half-lives", "damage"])
def test_a_checkpoint_of_anything_else_is_not_used(system, monkeypatch, scans, change):
    started(system)
    half_lives = HalfLives(50, 500) if change == "half-lives" else DEFAULT_HALF_LIVES
    system.sql("UPDATE state SET half_lives = %s::jsonb", str(list(half_lives)))
    if change == "code":
        monkeypatch.setattr(trend_keeper, "code_digest", lambda: "later")
    elif change == "weights":
        system.configure(events={"weights": {"click": 2}})
        rebuild(system.deployment, no_progress)
    elif change == "damage":
        system.sql("UPDATE trend_chunks SET data = overlay(data PLACING 'damage' FROM length(data) / 3)")
    TrendKeeper(system.deployment).step()
    assert len(scans) == 2
    assert_is_the_logs(system, half_lives)


def test_a_rollback_to_other_half_lives_reads_no_log_even_after_a_restart(system, monkeypatch, scans):
    system.load(clicks(100))
    for fast in 50, 900:
        fixed = {"trend_half_life_seconds": fast, "slow_half_life_seconds": 10 * fast}
        system.configure(ranking=fixed | {"recency_half_life": 4, "recency_floor": 0.1})
        system.train()
    scans.clear()
    system.load(clicks(50, seed=1, start=START + 100))
    with monkeypatch.context() as patch:
        patch.setattr(trend_keeper, "_CHECKPOINT_ROWS", 1)
        TrendKeeper(system.deployment).step()
    system.load(clicks(10, seed=2, start=START + 150))
    (keeper := TrendKeeper(system.deployment)).step()
    system.load(clicks(10, seed=3, start=START + 160))
    versions.rollback(system.deployment)
    keeper.step()
    assert (scans, system.sql("SELECT trend_counted_with FROM state")) == ([], [([50, 500, 1],)])
    assert_is_the_logs(system, HalfLives(50, 500))


def test_an_erased_user_leaves_the_trend_and_its_checkpoint_at_a_restart(system):
    system.load([click("ana", "rare", timestamp=START)])
    started(system)
    [(rare,)] = system.sql("SELECT key FROM items WHERE id = 'rare'")
    assert stored(system).log_counts[-1, rare] == 0
    erase(system.deployment, Publisher(system.settings), "ana")
    TrendKeeper(system.deployment).step()
    [counts] = StoredCounts.of_checkpoint(
        system.deployment.database, stored_counts.code_digest()
    ).by_half_lives.values()
    assert stored(system).log_counts[-1, rare] == counts.snapshot().log_counts[-1, rare] == -np.inf


def test_an_early_snapshot_waits_for_the_end_of_a_large_backlog(make_system):
    system = make_system(ranking={"trend_interval_seconds": 3600})
    keeper, events = TrendKeeper(system.deployment), clicks(6000)

    def publishes():
        before = system.sql("SELECT trend_changed FROM state")
        keeper.step()
        return system.sql("SELECT trend_changed FROM state") != before

    system.load(events[:3000])
    keeper.step()
    keeper.step()
    system.load(events[3000:])
    assert [publishes(), publishes(), publishes()] == [False, True, False]
