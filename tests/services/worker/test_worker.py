import base64
import json
import math
import signal

import pytest

from tests.logs import START, click, clicks, counts, item_ids, items_had


def test_each_user_gets_a_personal_list_of_unheard_items(system):
    history, live = clicks(400), clicks(200, users=50, seed=1, start=START + 400)
    system.load(history)
    version = system.train()
    system.worker()
    system.worker()
    system.send(live)
    lists, had = system.await_lists(counts(history, live), version), items_had(history, live)
    for user, published in lists.items():
        scores = [item["score"] for item in published["items"]]
        assert published["source"] == "personal"
        assert len(set(item_ids(published)) - had[user]) == 20
        assert scores == sorted(scores, reverse=True)
    own_genre = [int(item[1:]) % 3 == int(user[1:]) % 3 for user in lists for item in item_ids(lists[user])[:5]]
    assert sum(own_genre) > 0.7 * len(own_genre)
    assert system.differences() == []


def test_revisions_rise_and_are_a_header_too(system):
    system.worker()
    for count in (1, 2, 3):
        system.send([click("u", f"i{count}")])
        system.await_lists({"u": count})
    revisions = [json.loads(record.value())["revision"] for record in system.records]
    assert revisions == sorted(set(revisions))
    assert [int(dict(record.headers())["revision"]) for record in system.records] == revisions


def test_lists_are_partitioned_as_java_clients_would(make_system):
    system = make_system(kafka={"partitions": 5})
    system.worker()
    system.send([click("foobar", "i"), click("abc", "i")])
    system.await_lists({"foobar": 1, "abc": 1})
    murmur2 = {b"foobar": -790332482, b"abc": 479470107}
    assert {(r.key(), r.partition()) for r in system.records} == {(k, (h & 0x7FFFFFFF) % 5) for k, h in murmur2.items()}


def test_lists_are_trending_until_a_model_exists(make_system):
    system = make_system(scheduler={"min_events": 1000})
    events = [click(f"u{n}", "hit") for n in range(5)] + [click("u0", "rare"), click("newcomer", "other")]
    system.worker()
    system.scheduler()
    system.send(events)
    system.await_lists(counts(events), version=None)
    system.eventually(lambda: item_ids(system.lists()["newcomer"]) == ["hit", "rare"])
    assert system.lists()["newcomer"]["source"] == "trending"


def test_a_user_whom_the_model_cannot_place_gets_a_trending_list(system):
    history = clicks(400)
    system.load(history)
    version = system.train()
    system.worker()
    system.send([click("stranger", "unknown")])
    published = system.await_lists(counts(history) | {"stranger": 1}, version)["stranger"]
    assert (published["source"], len(published["items"])) == ("trending", 20)


def test_bad_records_become_dead_letters_and_their_neighbours_count(system):
    bad = {
        b'{"user_id": "u", "item_id": "i': "JSON",
        b'{"user_id": "u"}': "item_id",
        b'{"user_id": "u\\u0000", "item_id": "i"}': "NUL",
        b'{"user_id": "u", "item_id": "i", "value": 1e308}': "value",
        json.dumps(click("u", "i", padding="x" * 900_000)).encode(): "bytes",
    }
    system.worker()
    system.send([record for n, broken in enumerate(bad) for record in (broken, click("u", f"i{n}"))], partition=0)
    system.await_lists({"u": len(bad)})
    letters = system.dead_letters()
    assert [letter["offset"] for letter in letters] == [0, 2, 4, 6, 8]
    for letter, (original, cause) in zip(letters, bad.items(), strict=True):
        assert cause in letter["reason"]
        assert (letter["topic"], letter["partition"]) == (system.topics.events, 0)
        assert original.startswith(base64.b64decode(letter["original"]))


def test_ordinary_traffic_is_dropped_and_counted_by_cause(system):
    system.worker()
    resent = click("u", "i", event_id="1")
    system.send([click(None, "i"), click("", "i"), click("v", "i", type="scroll"), resent, resent], partition=0)
    system.await_lists({"u": 1})
    status = system.cli_json("status")
    assert status["dropped"] == {"no user": 2, "type without a weight": 1, "already logged": 1}
    assert (status["events"], status["users"], status["items"], status["dead_letters"], status["lag"]) == (
        1,
        1,
        1,
        0,
        0,
    )


def test_ids_stay_text_whatever_they_hold(system):
    ids = ['a"b\\c', "'); DROP TABLE users; --", "%s %b {}", "曲/é\n\u2028😀", "007", "NULL", "x" * 256, " "]
    events = [click(user, item) for n, user in enumerate(ids) for item in (ids * 2)[n : n + 3]]
    system.load(events)
    version = system.train()
    system.worker()
    lists, had = system.await_lists(counts(events), version), items_had(events)
    for user in ids:
        assert (lists[user]["user_id"], set(item_ids(lists[user]))) == (user, set(ids) - had[user])


@pytest.mark.parametrize("plain_fold_in", [False, True])
def test_tiny_and_exhausted_catalogues_give_finite_correct_lists(make_system, plain_fold_in):
    system = make_system(model={"factors": 64}, ranking={"plain_fold_in": plain_fold_in})
    sizes = [10, 7, 1, 2, 3, 4, 5, 3, 2, 6]  # one user has had every item, and one leaves only three
    events = [click(f"u{user}", f"i{(user + n) % 10}") for user, size in enumerate(sizes) for n in range(size)]
    system.load(events)
    version = system.train()
    system.worker()
    lists, had = system.await_lists(counts(events), version), items_had(events)
    for user, published in lists.items():
        assert sorted(item_ids(published)) == sorted({f"i{n}" for n in range(10)} - had[user])
        assert all(math.isfinite(item["score"]) for item in published["items"])
    assert system.differences() == []


def test_a_bot_is_logged_but_gets_trending_lists_and_stays_out_of_training(make_system):
    system = make_system(events={"max_items_per_user": 50})
    history, crawl = clicks(400), [click("bot", f"page{n}", timestamp=START + n) for n in range(60)]
    system.load(history + crawl[:55])
    version = system.train()
    system.worker()
    system.send([*crawl[55:], click("bot", "i1")])
    assert system.await_lists(counts(history) | {"bot": 61}, version)["bot"]["source"] == "trending"
    assert system.sql("SELECT id FROM users WHERE bot") == [("bot",)]
    assert len(system.histories()["bot"]) == 0
    assert system.sql("SELECT report->'items' FROM models") == [(len({event["item_id"] for event in history}),)]
    assert system.differences() == []


def test_a_bots_dislikes_hold_whether_they_came_before_or_after_it_became_one(make_system):
    system = make_system(events={"max_items_per_user": 50})
    history = clicks(400)
    system.load(history)
    system.train()
    system.worker()
    system.send([click("keen", "page")])
    early, late, *_ = item_ids(system.await_lists(counts(history) | {"keen": 1})["keen"])
    system.send([click("keen", early, type="dislike"), *(click("keen", f"page{n}") for n in range(60))])
    system.await_lists(counts(history) | {"keen": 62})
    system.send([click("keen", late, type="dislike")])
    assert len(set(item_ids(system.await_lists(counts(history) | {"keen": 63})["keen"])) - {early, late}) == 20
    assert (system.sql("SELECT id FROM users WHERE bot"), system.differences()) == ([("keen",)], [])


def test_aborted_transactions_do_not_count_and_their_markers_are_no_lag(system):
    system.worker()
    producer = system.producer(**{"transactional.id": system.settings.namespace})
    producer.init_transactions(30)
    for item, end in [("kept", producer.commit_transaction), ("aborted", producer.abort_transaction)]:
        producer.begin_transaction()
        producer.produce(system.topics.events, json.dumps(click("u", item)), partition=0)
        producer.flush(30)
        end(30)
    system.eventually(lambda: system.sql("SELECT max(next_offset) FROM offsets") == [(4,)])
    system.await_lists({"u": 1})


def test_sigterm_ends_a_worker_cleanly_in_the_middle_of_a_backlog(make_system):
    system = make_system(worker={"batch_size": 100})
    events = clicks(20_000)
    system.send(events)
    worker = system.spawn("worker")
    system.eventually(lambda: system.sql("SELECT 1 FROM events LIMIT 1"))
    worker.send_signal(signal.SIGTERM)
    assert worker.wait(30) == 0
    assert json.loads(worker.log.read_text().splitlines()[-1])["event"] == "worker_stopped"
    assert system.differences() == []
    system.configure(worker={"batch_size": 10_000})
    system.worker()
    system.await_lists(counts(events))
