"""The backtest's replay against the real thing."""

from itertools import groupby

import numpy as np
import polars as pl
import pytest

from streamrec.evaluation.past_catalog import PastCatalog
from streamrec.evaluation.replay import Method, Ranker, last_publications, replay
from streamrec.history.histories import Events
from streamrec.progress import no_progress
from streamrec.ranking.republish import due
from streamrec.services.runtime.snapshot import SnapshotLoader
from streamrec.services.scheduler import trainer
from streamrec.services.scheduler.trend_keeper import TrendKeeper
from streamrec.training.timeline import Timeline
from tests import planted
from tests.logs import clicks, counts, item_ids

TICKS = 4


@pytest.fixture(params=["planted", "listens"])
def log(request, public_data):
    """Events in time order, in whole seconds, and how many of the last to stream."""
    if request.param == "planted":
        return [event | {"timestamp": 1_700_000_000 + 600 * n} for n, event in enumerate(clicks(1000))], 80
    frame = pl.read_parquet(public_data("listens")).head(20_000).with_row_index("event_id")
    return frame.with_columns(pl.col("timestamp").dt.epoch("s")).to_dicts(), 400


@pytest.fixture(params=[False, True], ids=["as trained", "with every signal and repeats"])
def every_signal(request, monkeypatch):
    """So small a log gets no network of its own."""

    def with_networks(events, users, previous, settings, catalog, *rest, build=trainer.build_candidate):
        candidate = build(events, users, previous, settings, catalog, *rest)
        return candidate._replace(model=planted.with_random_networks(candidate.model, catalog, ("ending",)))

    if request.param:
        monkeypatch.setattr(trainer, "build_candidate", with_networks)
    return request.param


def test_a_slice_through_kafka_and_postgres_gives_the_backtests_lists(make_system, log, every_signal):
    events, streamed = log
    ranking = {"trend_interval_seconds": 1e-3, "republish_per_second": 1e6, "allow_repeats": every_signal}
    system = make_system(ranking=ranking)
    seconds = np.array([event["timestamp"] for event in events])
    ticks = seconds[-streamed :: streamed // TICKS]
    history = [event for event in events if event["timestamp"] < ticks[0]]
    system.load(history)
    system.load(
        [
            {"item_id": item, "attributes": {"ending": f"x{item[-1]}"}}
            for item in sorted({e["item_id"] for e in history})
        ]
    )
    version, keeper = system.train(), TrendKeeper(system.deployment)
    keeper.step()
    worker = system.worker()
    system.await_lists(counts(history), version)

    def settled():
        serving = worker._loader.current
        active, ranked = np.array(system.sql("SELECT last_active, ranked_at FROM users")).T.copy()
        loaded = [(serving.state.trend_changed,)] == system.sql("SELECT trend_changed FROM state")
        return loaded and not due(active, ranked, serving.model, serving.trend, system.settings.ranking).any()

    found, so_far, producer = {}, history, system.producer()
    for second, group in groupby(events[len(history) :], lambda event: event["timestamp"]):
        if second in ticks[1:]:
            keeper.step()
            system.eventually(settled)
        lists, arriving = system.lists(), list(group)
        found |= {(e["user_id"], second): item_ids(lists[e["user_id"]]) for e in arriving if e["user_id"] in lists}
        system.send(arriving, producer=producer)
        system.await_lists(counts(so_far := so_far + arriving))
        system.eventually(lambda sent=so_far: system.sql("SELECT count(*) FROM events") == [(len(sent),)])

    keys, (names, users) = (
        dict(system.sql("SELECT id, key FROM items")),
        np.unique([e["user_id"] for e in events], return_inverse=True),
    )
    items = np.array([keys[event["item_id"]] for event in events], np.int32)
    strengths = np.array([1000 * (event.get("played_ms", 30_000) >= 30_000) for event in events])
    timeline, times = (
        Timeline(Events.untyped(users.astype(np.int32), items, strengths, seconds * 10**6), len(names)),
        ticks * 10**6 - 1,
    )
    serving, past = SnapshotLoader(system.deployment.database).current, PastCatalog()
    model, past.catalog = serving.model, serving.catalog
    visits, rankers = (
        timeline.visits(times[0] + 1, every_signal),
        [Ranker(0, model, model.half_lives, system.settings.ranking)],
    )
    publications = last_publications(timeline, visits, times, rankers)
    [replayed] = replay(timeline, visits, times, [Method(rankers, publications.ticks, visits.time)], no_progress, past)
    expected = {(names[u], t // 10**6): list(row) for u, t, row in zip(visits.user, visits.time, replayed, strict=True)}
    compared = expected.keys() & found.keys()
    assert len(compared) > streamed / 4
    assert publications.republished
    assert {visit: [keys[item] for item in found[visit]] for visit in compared} == {v: expected[v] for v in compared}
