"""Import, retrain, stream to two workers and retrain meanwhile, on simulated listens and on real ones."""

from datetime import UTC, datetime

import msgspec
import numpy as np
import polars as pl
import pytest

from streamrec.demo.simulator import Simulation
from streamrec.history.entry import NEVER
from streamrec.ranking.stages import Stages
from streamrec.services.runtime.snapshot import SnapshotLoader
from streamrec.settings.events import DEFAULT_WEIGHTS
from tests import float64, planted
from tests.logs import item_ids


@pytest.fixture(params=["simulated", "listens"])
def log(request, public_data):
    if request.param == "listens":
        return pl.read_parquet(public_data("listens")).with_row_index("event_id")
    events = Simulation(listeners=500).history(datetime(2026, 1, 1, tzinfo=UTC))
    return pl.DataFrame(map(msgspec.structs.asdict, events), infer_schema_length=None).drop("duration_ms")


def histories(log, keys):
    """Each user's entries, from the events alone."""
    skipped = (pl.col("type") == "listen") & (pl.col("played_ms") < 30_000)
    strength = (1000 * pl.col("type").replace_strict(DEFAULT_WEIGHTS) * ~skipped).cast(int)
    time = pl.col("timestamp").dt.epoch("us")
    entries = log.group_by("user_id", item=pl.col("item_id").replace_strict(keys)).agg(
        strength=strength.sum(),
        last_seen=time.max(),
        last_liked=time.filter(strength > 0).max().fill_null(NEVER),
        last_disliked=time.filter(strength < 0).max().fill_null(NEVER),
    )
    by_user = entries.sort("item").partition_by("user_id", as_dict=True, include_key=False)
    return {user: rows.to_numpy(structured=True) for (user,), rows in by_user.items()}


def expected_scores(serving, entries, plain):
    model, params = serving.model, serving.model.params
    scores = float64.plain_scores(model, entries)
    scores[entries["item"][entries["item"] < len(scores)]] = -np.inf
    if plain:
        return scores
    own = max(20, params.fold_in_candidates) if params.uses("fold_in") and params.fold_in_candidates else 0
    return float64.blended_scores(model, serving.trend, entries, np.argsort(-scores)[:own])


def rescored(serving, history, blended):
    """The network's scores of the product's shortlist, which must be the best of `blended`, with those scores."""
    network = serving.model.networks["new"]
    stages = Stages(history, serving.model, serving.trend, planted.rules(), planted.ALL)
    (_, shortlist, own), (_, items, users) = stages.described(network.inputs)
    tolerance, scores = 2e-3 * float(np.abs(own).max()), np.full(len(blended), -np.inf)
    assert own == pytest.approx(blended[shortlist], abs=tolerance)
    assert own.min() >= np.sort(blended)[-60] - tolerance
    scores[shortlist] = float64.network_scores(network, items, users[:, 0])
    return scores


@pytest.mark.parametrize("plain", [False, True], ids=["learned", "plain fold-in"])
def test_every_last_list_agrees_with_float64(make_system, log, plain):
    history, live = log[: len(log) * 9 // 10], log[len(log) * 9 // 10 :]
    system = make_system(base={}, ranking={"plain_fold_in": plain}, model={"retrieval": "exact"})
    history.write_parquet(system.folder / "history.parquet")
    live.write_parquet(system.folder / "live.parquet")
    system.cli("import", "history.parquet")
    first, scheduler = system.spawn("retrain", "--wait"), system.spawn("scheduler")
    assert first.wait(300) == 0
    system.spawn("worker")
    system.spawn("worker")
    system.eventually(lambda: system.sql("SELECT count(DISTINCT worker) FROM samples") == [(2,)])

    sending = system.spawn("send", "live.parquet", "--rate", 5000)
    system.cli("retrain", "--wait")
    assert sending.wait(120) == 0
    scheduler.terminate()  # so that the trend stands still
    scheduler.wait(60)
    serving = SnapshotLoader(system.deployment.database).current
    lists = system.await_lists(dict(log["user_id"].value_counts().rows()), serving.version)
    assert serving.version > 1

    keys, compared = dict(system.sql("SELECT id, key FROM items")), 0
    ids, stored = system.stored_histories()
    row_of = {user: row for row, user in enumerate(ids)}
    for user, entries in histories(log, keys).items():
        listed = [keys[item] for item in item_ids(lists[user])]
        assert len(set(listed) - set(entries["item"])) == 20
        if lists[user]["source"] == "personal":
            expected = expected_scores(serving, entries, plain)
            if serving.model.networks:
                expected = rescored(serving, stored.take([row_of[user]]), expected)
            tolerance = 2e-3 * np.abs(expected[listed]).max()
            assert [item["score"] for item in lists[user]["items"]] == pytest.approx(expected[listed], abs=tolerance)
            assert expected[listed].min() >= np.sort(expected)[-20] - tolerance
            compared += 1
    assert compared > 0.95 * len(lists)
    assert system.differences() == []
