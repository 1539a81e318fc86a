"""Every pushed list comes to be made from the active model, its own trend, the catalogue and the settings."""

import pytest

from streamrec.ranking.pipeline import rank
from streamrec.ranking.rules import Rules
from streamrec.services.admin import versions
from streamrec.services.queries.status import read_status
from streamrec.services.runtime.snapshot import SnapshotLoader
from streamrec.services.scheduler.trend_keeper import TrendKeeper
from tests.logs import START, click, clicks, counts, item_ids, items_had

EVENTS = clicks(600)


@pytest.fixture
def loaded(make_system):
    """With timed republishing off, so that nothing else can mend a list."""
    system = make_system(ranking={"republish_per_second": 0})
    system.load(EVENTS)
    return system


def pushed(system):
    return {user: item_ids(found) for user, found in system.lists().items()}


def ranked_afresh(system):
    snapshot, ids = SnapshotLoader(system.deployment.database).current, dict(system.sql("SELECT key, id FROM items"))
    users, histories = system.stored_histories()
    lists = rank(histories, snapshot.model, snapshot.trend, Rules(system.settings.slot()))
    return {user: [ids[key] for key in keys if key >= 0] for user, keys in zip(users, lists.items, strict=True)}


def await_current(system):
    system.eventually(lambda: pushed(system) == ranked_afresh(system))
    system.eventually(lambda: read_status(system.deployment).stale_lists == 0)
    assert system.differences() == []


def checks(system):
    return {difference.check for difference in system.differences()}


def test_a_rollback_to_other_half_lives_ends_in_lists_from_that_models_trend(loaded):
    loaded.configure(ranking={"trend_half_life_seconds": 5, "slow_half_life_seconds": 20})
    first = loaded.train()
    expected = ranked_afresh(loaded)
    loaded.configure(ranking={"trend_half_life_seconds": 1e6, "slow_half_life_seconds": 1e7})
    loaded.train()
    loaded.worker()
    versions.rollback(loaded.deployment)
    loaded.await_lists(counts(EVENTS), first)
    assert pushed(loaded) != expected
    assert checks(loaded) == {"trend"}
    loaded.scheduler()
    loaded.eventually(lambda: pushed(loaded) == expected)
    await_current(loaded)


@pytest.mark.parametrize("change", [{"allow_repeats": True}, {"list_length": 7}, {"plain_fold_in": True}])
def test_changed_settings_reach_every_list_also_while_an_old_worker_runs(loaded, change):
    version = loaded.train()
    loaded.worker()
    loaded.await_lists(counts(EVENTS), version)
    before = pushed(loaded)
    loaded.configure(ranking=change)
    assert checks(loaded) == {"settings"}
    loaded.worker()
    await_current(loaded)
    assert pushed(loaded) != before
    more = [click(user, "i0", timestamp=START + 1000) for user in before]
    loaded.send(more)
    loaded.await_lists(counts(EVENTS, more))
    await_current(loaded)


def test_a_restocked_item_returns_to_idle_users_full_lists(loaded):
    version = loaded.train()
    loaded.worker()
    loaded.await_lists(counts(EVENTS), version)
    before = pushed(loaded)
    item = before["u0"][0]
    loaded.send([{"item_id": item, "available": False}], loaded.topics.items)
    loaded.eventually(lambda: all(item not in items for items in pushed(loaded).values()))
    loaded.send([{"item_id": item, "available": True}], loaded.topics.items)
    loaded.eventually(lambda: pushed(loaded) == before)


def test_no_list_is_empty_or_short_before_a_first_snapshot(loaded):
    loaded.worker()
    loaded.send([click("newcomer", "i1")])
    loaded.await_lists(counts(EVENTS) | {"newcomer": 1})
    had = items_had(EVENTS) | {"newcomer": {"i1"}}
    assert all(len(set(items) - had[user]) == 20 for user, items in pushed(loaded).items())
    assert len(loaded.records) == len(had)
    TrendKeeper(loaded.deployment).step()
    await_current(loaded)


def test_verify_notices_a_list_made_from_something_else_but_not_one_that_lags_the_trend(loaded):
    version = loaded.train()
    loaded.worker()
    loaded.await_lists(counts(EVENTS), version)
    loaded.stop_threads()
    before = pushed(loaded)
    loaded.load(click(f"new{n}", f"i{item}", timestamp=START + 700 + n) for n in range(40) for item in range(5))
    TrendKeeper(loaded.deployment).step()
    assert any(ranked_afresh(loaded)[user] != items for user, items in before.items())
    assert loaded.differences() == []

    loaded.sql("UPDATE users SET basis = (SELECT trend_changed FROM state)")
    assert checks(loaded) == {"list"}
