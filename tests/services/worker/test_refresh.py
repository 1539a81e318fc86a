"""What the refresh reads and ranks: when nothing changes, beside live events, and shared between workers."""

import time
from collections import Counter, defaultdict
from contextlib import closing

import numpy as np
import pytest

from streamrec.broker.publisher import Publisher
from streamrec.broker.topics import Topic
from streamrec.positions import Partition
from streamrec.services.admin import versions
from streamrec.services.runtime.snapshot import SnapshotLoader
from streamrec.services.worker import refresh, shares
from streamrec.services.worker.recent_lists import RecentLists
from streamrec.services.worker.refresh import Refresher
from streamrec.services.worker.shares import Share
from streamrec.services.writing.store_cache import StoreCache
from streamrec.store import users
from tests.logs import START, click, clicks, counts

EVENTS = clicks(2000, users=200)
USERS = len(counts(EVENTS))


@pytest.fixture
def loaded(make_system, monkeypatch):
    monkeypatch.setattr(shares, "BLOCK", 20)
    system = make_system(ranking={"republish_per_second": 0})
    system.load(EVENTS)
    return system


@pytest.fixture
def work(monkeypatch):
    """For each refresher, how many users it has read without a lock, and how many it has tried to rank."""
    done, read, rank = defaultdict(Counter), Refresher._read, Refresher._refresh

    def reading(self, *arguments):
        done[self]["read"] += len((found := read(self, *arguments))[0])
        return found

    def ranking(self, keys, *rest):
        done[self]["ranked"] += len(keys)
        return rank(self, keys, *rest)

    monkeypatch.setattr(Refresher, "_read", reading)
    monkeypatch.setattr(Refresher, "_refresh", ranking)
    return done


class ByHand:
    """A worker's refresh, which steps and loads a snapshot only when told to."""

    def __init__(self, system, share):
        cache, self.loader = StoreCache(system.deployment.database), SnapshotLoader(system.deployment.database)
        self.lists = RecentLists(system.settings, cache, Publisher(system.settings))
        self.refresher = Refresher(system.deployment, cache, self.lists, self.loader)
        self.refresher.restart(share)

    def catch_up(self, events=0):
        """Returns the number of lists that each step published."""
        self.loader.reload()
        return [self.refresher.step(events) for _ in range(40)]


@pytest.fixture
def skip(monkeypatch):
    """Moves the refresh's clock on by some seconds."""

    class Clock:
        now = time.monotonic()

        @classmethod
        def monotonic(cls):
            return cls.now

    monkeypatch.setattr(refresh, "time", Clock)
    return lambda seconds: setattr(Clock, "now", Clock.now + seconds)


def test_the_readers_of_any_topic_cover_every_user_once():
    keys = np.arange(3 * shares.BLOCK)
    for partitions, workers in (1, 2), (2, 2), (6, 4), (7, 3):
        topic = Topic("events", "id", [Partition("events", n) for n in range(partitions)], frozenset(), 1)
        parts = [[topic.partitions[n] for n in part] for part in np.array_split(range(partitions), workers)]
        split = [Share.of([*part, Partition("items", 0)], [topic]) for part in parts]
        assert sorted(key for share in split for block in range(3) for key in share.keys_in(block)) == keys.tolist()
        assert sum(len(share.others(keys)) for share in split) == (workers - 1) * len(keys)
    assert Share.of([], []) == Share()


def test_while_nothing_changes_a_worker_reads_one_block_a_minute_and_still_comes_to_every_user(loaded, work, skip):
    worker = ByHand(loaded, Share())
    assert sum(worker.catch_up()) == USERS
    skip(11)  # the round for a frozen worker's transaction
    worker.catch_up()
    assert work.pop(worker.refresher) == {"read": 2 * USERS, "ranked": USERS}
    loaded.sql("UPDATE users SET stale = true")
    for _ in range(USERS // 20 + 1):
        assert not any(worker.catch_up())
        skip(61)
        worker.catch_up()
        assert 0 < work.pop(worker.refresher)["read"] <= 20
    assert loaded.sql("SELECT 1 FROM users WHERE stale") == []


def test_lists_that_are_due_beyond_the_budget_are_ranked_without_a_further_snapshot(loaded, skip):
    loaded.configure(ranking={"republish_per_second": 50, "trend_half_life_seconds": 10, "slow_half_life_seconds": 99})
    loaded.train()
    (worker := ByHand(loaded, Share())).catch_up()
    loaded.sql("UPDATE users SET ranked_at = 0")
    worker.refresher.restart(Share())
    for _ in range(45):
        worker.catch_up()
        skip(0.21)
    assert loaded.sql("SELECT 1 FROM users WHERE ranked_at = 0") == []


def test_a_list_written_behind_another_workers_round_is_mended_by_its_writer(loaded):
    loaded.train()
    writer, owner = ByHand(loaded, Share(0, 0.5)), ByHand(loaded, Share(0.5, 1))
    writer.catch_up()
    version = loaded.train()
    owner.catch_up()
    with loaded.deployment.database.transaction() as tx:
        rows = users.lock_existing(tx, np.array([15]), (*users.HISTORY, "revision"), wait=True)
        writer.lists.rank(rows, writer.loader.current)
        writer.lists.publish(tx, rows, users.RANKING)
    assert not any(owner.catch_up())
    writer.catch_up()
    loaded.await_lists(counts(EVENTS), version, seconds=5)


def test_a_locked_user_is_looked_at_again_without_another_round(loaded, work, skip):
    worker = ByHand(loaded, Share())
    with closing(loaded.connect()) as holder:
        holder.execute("SELECT FROM users WHERE key = 7 FOR UPDATE")
        assert sum(worker.catch_up()) == USERS - 1
    skip(1.1)
    assert sum(worker.catch_up()) == 1
    assert work[worker.refresher]["read"] == USERS + 1


def test_steps_stay_small_between_events_even_after_a_fetch_that_brought_none(loaded, monkeypatch, skip):
    monkeypatch.setattr(shares, "BLOCK", 1000)
    worker = ByHand(loaded, Share())
    worker.refresher.step(events=10)
    assert max(worker.catch_up()) == refresh._STEP_USERS_WHEN_LIVE
    skip(3)
    loaded.load(click(user, "i0", timestamp=START + 9000) for user in counts(EVENTS))
    assert max(worker.catch_up()) == USERS


def test_two_workers_share_a_refresh_and_one_takes_over_from_another_that_leaves(loaded, work):
    loaded.configure(worker={"delivery_timeout_seconds": 60})  # so that no second round falls within the test
    first, second = loaded.train(), loaded.train()
    workers = [loaded.worker() for _ in range(3)]  # there are two partitions
    refreshers = [worker._refresher for worker in workers]
    loaded.eventually(lambda: {each._share for each in refreshers} == {Share(0, 0), Share(0, 0.5), Share(0.5, 1)})
    loaded.await_lists(counts(EVENTS), second)
    loaded.eventually(lambda: not any(each.busy or len(each._suspects) for each in refreshers))
    work.clear()
    versions.rollback(loaded.deployment)
    loaded.await_lists(counts(EVENTS), first)
    assert [each["ranked"] for each in work.values()] == pytest.approx([USERS / 2] * 2, abs=5)
    assert [each["read"] for each in work.values()] == pytest.approx([USERS / 2] * 2, abs=5)

    for (stop, _), each in zip(loaded._threads, refreshers, strict=True):
        if each in work:
            stop.set()
    versions.rollback(loaded.deployment, second)
    loaded.await_lists(counts(EVENTS), second, seconds=30)
