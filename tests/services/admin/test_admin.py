"""Erasing, rebuilding, withdrawing items and auditing."""

import hashlib
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from streamrec.broker.publisher import Publisher
from streamrec.progress import no_progress
from streamrec.services.admin import rebuild as rebuilding
from streamrec.services.admin.erase import erase
from streamrec.services.queries.status import read_status
from tests.logs import START, click, clicks, counts, item_ids


def strengths(system):
    return {user: sorted(entries["strength"]) for user, entries in system.histories().items()}


def test_an_erasure_survives_a_replay_and_a_repeated_import(system):
    soon = time.time() + 600
    untimed = [click("gone", "i3"), click("stays", "i3")]
    events = [
        click("gone", "i1", timestamp=START),
        click("gone", "i2", timestamp=soon),
        click("stays", "i1", timestamp=START),
    ]
    system.load(untimed)
    system.worker()
    system.send([*events, click("gone", "i4")])
    system.await_lists({"gone": 4, "stays": 2})
    assert system.cli_json("erase", "gone")["events_erased"] == 4
    assert system.lists()["gone"] is None
    assert int(dict(system.records[-1].headers())["revision"]) > 0

    assert system.load(events) == {"erased user": 2, "already logged": 1}
    assert system.load(untimed) == {"erased user": 1, "already logged": 1}
    system.sql("UPDATE offsets SET next_offset = 0, leader_epoch = -1")
    system.eventually(lambda: system.sql("SELECT sum(next_offset) FROM offsets") == [(4,)])
    assert system.sql("SELECT id, (SELECT count(*) FROM events) FROM users") == [("stays", 2)]
    assert (system.lists()["gone"], read_status(system.deployment).events) == (None, 2)

    system.send([click("gone", "i5"), click("gone", "i6", timestamp=soon)])
    system.await_lists({"gone": 2, "stays": 2})


def test_an_erased_id_cannot_be_guessed_from_its_hash_alone(make_system):
    hashes = []
    for system in make_system(), make_system():
        erase(system.deployment, Publisher(system.settings), "gone")
        hashes += [stored for (stored,) in system.sql("SELECT user_hash FROM erasures")]
    assert len({*hashes, hashlib.sha256(b"gone").digest()}) == 3


def test_weights_change_only_by_rebuild_which_resumes_and_never_mixes(system, monkeypatch):
    system.load([click(f"u{n}", "i1", timestamp=START) for n in range(6)])
    system.configure(events={"weights": {"click": 2, "share": 7}})
    assert system.load([click("u0", "i2"), click("u0", "i3", type="share")]) == {
        "logged": 1,
        "type without a weight": 1,
    }
    assert strengths(system)["u0"] == [1000, 1000]
    assert any("rebuild" in problem for problem in read_status(system.deployment).problems)

    recompute = rebuilding._recompute

    def two_and_die(database, keys):
        recompute(database, keys[:2])
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(rebuilding, "_recompute", two_and_die)
        rebuilding.rebuild(system.deployment, no_progress)
    system.load([click("u5", "i2", type="share")])
    assert (strengths(system)["u4"], strengths(system)["u5"]) == ([1000], [2000, 7000])
    assert system.cli_json("rebuild") == {"recomputed": 3}
    assert strengths(system) == {f"u{n}": [2000] for n in range(6)} | {"u0": [2000, 2000], "u5": [2000, 7000]}
    assert not any("rebuild" in problem for problem in read_status(system.deployment).problems)


def test_rebuild_and_verify_are_safe_beside_live_workers(make_system):
    system = make_system(worker={"batch_size": 50})
    history, live = clicks(400), clicks(4000, users=300, seed=1)
    system.load(history)
    version = system.train()
    system.worker()
    system.worker()
    with ThreadPoolExecutor() as pool:
        sending = pool.submit(system.send, live, keyed=False)
        for weight in (2, 3, 4):
            system.configure(events={"weights": {"click": weight}})
            rebuilding.rebuild(system.deployment, no_progress)
            assert system.differences() == []
        sending.result()
    system.await_lists(counts(history, live), version)
    system.eventually(lambda: read_status(system.deployment).stale_lists == 0)
    assert {user: sum(each) for user, each in strengths(system).items()} == {
        u: 4000 * n for u, n in counts(history, live).items()
    }
    assert system.differences() == []


def test_verify_names_the_users_that_differ_and_rebuild_mends_them(system):
    events = clicks(400)
    system.load(events)
    version = system.train()
    system.worker()
    system.await_lists(counts(events), version)
    system.stop_threads()
    system.sql("DELETE FROM events USING users WHERE key = user_key AND id = 'u1' AND identity > 0")
    system.sql("UPDATE users SET history = set_byte(history, 5, get_byte(history, 5) # 1) WHERE id = 'u2'")
    system.sql("UPDATE users SET factor = (SELECT factor FROM users WHERE id = 'u0') WHERE id = 'u3'")
    system.send([b"{}"], system.topics.recommendations, key="u4")
    found = {(each["user_id"], each["check"]) for each in system.cli_json("verify", expect=1)["differences"]}
    assert found - {("u2", "factor")} == {("u1", "vector"), ("u2", "vector"), ("u3", "factor"), ("u4", "topic")}
    rebuilding.rebuild(system.deployment, no_progress)
    system.worker()
    system.eventually(lambda: read_status(system.deployment).stale_lists == 0)
    assert system.differences() == []


@pytest.mark.parametrize("through", ["topic", "file"])
def test_an_unavailable_item_leaves_idle_users_lists_which_refill(system, through):
    events = clicks(400)
    system.load(events)
    version = system.train()
    system.worker()
    before = dict(system.await_lists(counts(events), version))
    withdrawn = item_ids(before["u0"])[0]
    change = [{"item_id": withdrawn, "title": "Sold out", "available": False}, {"item_id": withdrawn, "title": "Gone"}]
    system.load(change) if through == "file" else system.send(change, system.topics.items)
    system.eventually(lambda: not any(withdrawn in item_ids(found) for found in system.lists().values()))
    assert system.sql("SELECT title, available FROM items WHERE id = %s", withdrawn) == [("Gone", False)]
    for user, found in system.lists().items():
        assert len(found["items"]) == 20
        assert (found == before[user]) == (withdrawn not in item_ids(before[user]))


def test_a_short_list_fills_when_an_item_comes_back(system):
    events = clicks(100, users=30, items=12)
    system.load([*events, click("idle", "i0")])
    system.load([{"item_id": "i1", "available": False}])
    version = system.train()
    system.worker()
    assert len(system.await_lists(counts(events) | {"idle": 1}, version)["idle"]["items"]) == 10
    system.send([{"item_id": "i1", "available": True}], system.topics.items)
    system.eventually(lambda: "i1" in item_ids(system.lists()["idle"]))
