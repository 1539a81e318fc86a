"""Devices and accounts, on real servers."""

import itertools
import json
import random
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from unittest.mock import Mock

import numpy as np
import pytest

from streamrec.broker.publisher import Publisher
from streamrec.events import links
from streamrec.history.observations import OBSERVATION
from streamrec.progress import no_progress
from streamrec.services.admin.erase import erase
from streamrec.services.admin.rebuild import rebuild
from streamrec.services.writing import event_writer, histories
from streamrec.services.writing.event_writer import ERASED
from streamrec.store import activity, aliases, trend
from tests.logs import START, alias, click

PUSHED = {"again": {"allow_repeats": "only", "push": True}}


def vectors(system):
    """By user and item id, so that deployments can be compared."""
    names, counts = dict(system.sql("SELECT key, id FROM items")), dict(system.sql("SELECT id, event_count FROM users"))
    return {
        user: (counts[user], {names[item]: str(rest) for item, *rest in entries.tolist()})
        for user, entries in system.histories().items()
    }


def likers(system):
    """For each item and time, the users who like it as of then, by the observations queued for the trend."""
    names, net = dict(system.sql("SELECT key, id FROM items")), Counter()
    with system.deployment.database.transaction() as tx:
        queued = np.frombuffer(b"".join(trend.peek(tx, trend.queued(tx)).values()), OBSERVATION)
    for item, at, liked, old, was_liked in queued[["item", "time", "liked", "old_time", "was_liked"]].tolist():
        net[names[item], at] += liked
        net[names[item], old] -= was_liked
    return {key: count for key, count in net.items() if count}


def logged(system):
    with system.deployment.database.transaction() as tx:
        return activity.logged_events(tx)


def reasons(system, slot="default"):
    """Of each user's last tombstone."""
    consumer = system.consumer(system.topics.of_slot(slot))
    found = {r.key().decode(): dict(r.headers())["reason"].decode() for r in system.drain(consumer) if not r.value()}
    consumer.close()
    return found


def split_log(rng):
    """A log of six people, and the same as their devices and accounts send it, some events from both."""
    whole, split = [], [alias(f"p{person}", f"p{person}-d{device}") for person in range(6) for device in range(3)]
    for number in range(150):
        kind = rng.choice(["click", "click", "purchase", "dislike", "hide"])
        person, at = f"p{rng.randrange(6)}", START + rng.randrange(60)
        whole.append(event := click(person, f"i{rng.randrange(12)}", type=kind, timestamp=at, event_id=number))
        senders = rng.sample([person, *(f"{person}-d{device}" for device in range(3))], rng.choice([1, 1, 2]))
        split += [event | {"user_id": sender} for sender in senders]
    return whole, split


@pytest.mark.parametrize("seed", range(3))
def test_any_order_and_way_in_gives_the_vectors_and_trend_of_the_unsplit_log(make_system, monkeypatch, seed):
    rng = random.Random(seed)
    whole, split = split_log(rng)
    (reference := make_system()).load(whole)
    if seed == 0:
        monkeypatch.setattr(histories, "MOST_ENTRIES", 60)
    system = make_system(worker={"batch_size": 20})
    system.worker()
    records = split + rng.sample(split, len(split) // 2)
    rng.shuffle(records)
    with ThreadPoolExecutor(2) as pool:
        cuts = [0, *sorted(rng.sample(range(1, len(records)), 11)), len(records)]
        ways = [system.load, system.load, lambda some: system.send(some, keyed=False)]
        sending = [pool.submit(rng.choice(ways), records[a:b]) for a, b in itertools.pairwise(cuts)]
    assert all(future.exception() is None for future in sending)
    expected = vectors(reference)
    system.await_lists({user: count for user, (count, _) in expected.items()})
    system.eventually(lambda: len(system.sql("SELECT * FROM aliases")) == 18)
    system.stop_threads()
    assert vectors(system) == expected
    assert likers(system) == likers(reference)
    assert logged(system) == len(whole)
    assert system.differences() == []


def test_a_device_gets_tombstones_and_its_later_events_count_for_the_account(make_system):
    system = make_system(slots=PUSHED)
    system.worker()
    system.send([click("phone", "a"), click("phone", "b"), click("other", "c")])
    system.await_lists({"phone": 2, "other": 1})
    system.send([alias("ana", "phone"), alias("ana", "unused")])
    assert {item["item_id"] for item in system.await_lists({"ana": 2, "other": 1}, slot="again")["ana"]["items"]} == {
        *"ab"
    }
    system.send([click("phone", "c"), click("unused", "d"), click("ana", "e")])
    system.await_lists({"ana": 5, "other": 1})
    assert reasons(system) == reasons(system, "again") == {"phone": "merged", "unused": "merged"}
    assert system.differences() == []


def test_a_list_that_comes_late_for_a_device_is_deleted_again(system):
    system.load([click("phone", "a"), alias("ana", "phone")])
    [(deployment,)] = system.sql("SELECT deployment_id FROM state")
    system.send(
        [b"{}"], system.topics.recommendations, key="phone", headers={"revision": "1", "deployment": deployment}
    )
    system.scheduler()
    system.eventually(lambda: system.lists()["phone"] is None)
    assert reasons(system) == {"phone": "merged"}


def test_a_writer_that_has_met_no_device_makes_no_query_for_them(system, monkeypatch):
    system.load([alias("ana", "phone")])
    queries = Mock(wraps=aliases)
    monkeypatch.setattr(event_writer, "aliases", queries)
    system.load([click("ana", "a"), click("ben", "a")])
    assert queries.mock_calls == []
    system.load([click("phone", "b")])
    assert len(queries.mock_calls) == 1


def test_two_accounts_are_never_joined(make_system):
    system = make_system(events={"max_devices_per_user": 2})
    system.load([click(user, user) for user in ("ana", "ben", "shared", "third")])
    first = [alias("ana", "shared"), alias("ana", "laptop"), alias("ben", "tablet")]
    refused = {
        links.KNOWN: alias("ana", "shared"),
        links.OF_TAKEN_DEVICE: alias("ben", "shared"),
        links.OF_ACCOUNT: alias("ben", "ana"),
        links.TO_ITSELF: alias("ben", "ben"),
        links.TO_DEVICE: alias("tablet", "third"),
        links.TOO_MANY: alias("ana", "third"),
    }
    assert system.load([*first, *refused.values()]) == {"aliases": 3} | dict.fromkeys(refused, 1)
    assert system.load(refused.values()) == dict.fromkeys(refused, 1)
    assert {user: set(items) for user, (_, items) in vectors(system).items()} == {
        "ana": {"ana", "shared"},
        "ben": {"ben"},
        "third": {"third"},
    }
    with system.deployment.database.transaction() as tx:
        assert activity.totals(tx) == {"logged": 4} | dict.fromkeys(refused, 2)


@pytest.mark.parametrize("named", ["ana", "phone"])
def test_erasing_an_account_erases_its_devices_and_replays_bring_none_back(make_system, named):
    system, ahead = make_system(slots=PUSHED), time.time() + 600
    system.worker()
    records = [
        *(click(user, user, timestamp=START) for user in ("ana", "phone", "laptop", "ben")),
        click("phone", "soon", timestamp=ahead),
        alias("ana", "phone"),
        alias("ana", "laptop", timestamp=ahead),
    ]
    system.send(records)
    system.await_lists({"ana": 4, "ben": 1})
    assert erase(system.deployment, Publisher(system.settings), named) == (4, True)
    assert reasons(system) == reasons(system, "again") == dict.fromkeys(["ana", "phone", "laptop"], "erased")
    assert system.load([*records, alias("ben", "phone"), alias("ana", "new")]) == {ERASED: 8, "already logged": 1}
    assert system.load([{"type": "alias", "user_id": "ana", "previous_id": "phone"}]) == {ERASED: 1}
    assert (system.sql("SELECT * FROM aliases"), list(vectors(system)), logged(system)) == ([], ["ben"], 1)

    system.send([alias("ben", "phone", timestamp=time.time()), click("phone", "new", timestamp=time.time()), *records])
    system.await_lists({"ben": 2})
    assert system.differences() == []


def test_an_erasure_that_a_restore_undid_is_repeated_for_the_devices_too(system):
    records = [click("ana", "a", timestamp=START), click("phone", "b", timestamp=START), alias("ana", "phone")]
    system.load(records)
    tables = ("users", "events", "aliases")
    for table in tables:
        system.sql(f"CREATE TABLE kept_{table} AS TABLE {table}")
    erase(system.deployment, Publisher(system.settings), "ana")
    system.sql("DELETE FROM erasures")
    for table in tables:
        system.sql(f"INSERT INTO {table} OVERRIDING SYSTEM VALUE TABLE kept_{table}")
    system.scheduler()
    system.eventually(lambda: system.sql("SELECT count(*) FROM erasures") == [(2,)] and not vectors(system))
    assert system.sql("SELECT * FROM aliases") == []
    assert system.load(records) == {ERASED: 3}


def test_merging_follows_new_weights_and_the_limit_on_items(make_system):
    events = [click(user, f"{user}{n}", timestamp=START) for user in ("ana", "phone", "ben", "tab") for n in range(2)]
    events += [click("phone", "more", timestamp=START)]
    system, changed = make_system(), {"weights": {"click": 2}, "max_items_per_user": 4}
    system.load([*events, alias("ben", "tab")])
    system.configure(events=changed)
    rebuild(system.deployment, no_progress)
    system.load([alias("ana", "phone")])
    owners = {"phone": "ana", "tab": "ben"}
    reference = make_system(events=changed)
    reference.load([event | {"user_id": owners.get(event["user_id"], event["user_id"])} for event in events])
    assert vectors(system) == vectors(reference)
    assert system.sql("SELECT id FROM users WHERE bot") == [("ana",)]


def test_verify_names_a_device_that_has_what_only_an_account_may(system):
    system.load([click("ana", "a"), alias("ana", "phone"), alias("ben", "tablet")])
    system.sql("INSERT INTO aliases VALUES ('ana', 'cleo', 0), ('ben', 'cleo', 0)")
    found = {(each.user_id, each.check, each.detail) for each in system.differences()}
    assert found == {
        ("ana", "alias", "is a device, but has a row of its own"),
        ("ben", "alias", "is a device, but has devices of its own"),
    }


def test_erase_takes_a_file_as_a_spreadsheet_saves_it(system):
    everyone = ["ana", "007", "a,b", " padded", "padded", "zoë", "kept"]
    system.load([*(click(user, "a", timestamp=START) for user in everyone), alias("ana", "phone")])
    path = system.folder / "ids.txt"
    path.write_text("ana\n" + "x" * 300)
    assert "line 2" in system.cli("erase", "--file", path, expect=1).stderr
    assert len(vectors(system)) == len(everyone)
    path.write_text('phone\r\n007 \r\n\r\n"a,b"\r\n padded\r\nzoë\r\nnobody\r\nzoë', "utf-16", newline="")
    report = json.loads(system.cli("erase", "--file", path, "--json").stdout)
    assert report == {"ids": 6, "unknown": ["nobody"], "events_erased": 5}
    assert (set(vectors(system)), logged(system)) == ({"padded", "kept"}, 2)
    assert reasons(system).keys() == {*everyone, "phone", "nobody"} - {"padded", "kept"}
