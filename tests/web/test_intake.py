"""Events and items that are posted, through real Kafka and a worker."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from streamrec.broker.publisher import Publisher
from streamrec.errors import OutageError
from streamrec.web.outbox import Outbox
from tests.logs import START, click
from tests.system import System
from tests.web.serving import served

SOURCES = {
    "orders": {
        "each": "lines",
        "user_id": "customer",
        "item_id": "each:sku",
        "types": {"paid": "purchase"},
        "missing": [],
    },
    "stock": {
        "kind": "items",
        "item_id": "sku",
        "available": "count",
        "attributes": {"tags": "t"},
        "lists": {"tags": "|"},
    },
    "keyed": {"user_id": "key:"},
}
GOOD = click("nobody", "i1")


@pytest.fixture(scope="module")
def api(servers, tmp_path_factory):
    with System(servers.environment, tmp_path_factory.mktemp("intake"), sources=SOURCES) as system:
        system.worker()
        with served(system) as client:
            yield client


def records(system, topic):
    with closing(system.consumer(topic)) as consumer:
        return list(system.drain(consumer))


def end_offsets(system):
    cluster = system.deployment.cluster
    topics = cluster.require(system.topics.events, system.topics.items).values()
    return cluster.end_offsets([partition for topic in topics for partition in topic.partitions])


def logged(api, user_id):
    """The user's number of events, once the worker has read all that was sent."""
    assert api.post("/events", json=click(user_id, "last")).status_code == 202
    path = f"/users/{user_id}/history"
    api.system.eventually(lambda: '"last"' in api.get(path).text)
    return {item["item_id"]: item for item in api.get(path).json()["items"] if item["item_id"] != "last"}


def test_posted_events_count_once_as_those_of_the_topic_do(api):
    timed, named = click("ana", "timed", timestamp=START + 0.000001, value=2.5), click("ana", "named", event_id=7)
    skip, bare = click("ana", "skip", type="listen", played_ms=900, timestamp=START), click("ana", "bare")
    for _ in range(2):
        response = api.post("/events", json=[timed, named, skip, bare, bare, click(None, "i1")])
        assert (response.status_code, response.json()) == (
            202,
            {"accepted": 5, "dropped": {"no user": 1}, "warnings": []},
        )
    sent = [each for each in records(api.system, api.system.topics.events) if b'"ana"' in each.value()]
    assert [each.key() for each in sent] == [b"ana"] * 10
    api.system.send([timed, named, skip])
    history = logged(api, "ana")
    found = {name: (item["events"], item["strength"]) for name, item in history.items()}
    assert found == {"timed": (1, 2.5), "named": (1, 1), "skip": (1, 0), "bare": (4, 4)}
    assert history["bare"]["last_seen"] > history["timed"]["last_seen"]


def test_a_source_gives_its_meaning_though_workers_read_another_form(api):
    order = {"customer": "null", "type": "Paid", "timestamp": START, "lines": [{"sku": 7}, {"sku": 7}, {"sku": "07"}]}
    assert [api.post("/events?source=orders", json=order).json()["accepted"] for _ in range(2)] == [3, 3]
    api.post("/events?source=orders", json=order | {"lines": [{"sku": "last"}]})
    api.system.eventually(lambda: '"last"' in api.get("/users/null/history").text)
    history = {
        item["item_id"]: (item["events"], item["types"]) for item in api.get("/users/null/history").json()["items"]
    }
    assert history == {"7": (2, ["purchase"]), "07": (1, ["purchase"]), "last": (1, ["purchase"])}


def test_posted_items_change_only_what_they_name(api):
    whole = {"item_id": "a/b", "title": "Tea", "available": True, "available_from": "2026-03-01T00:00:00Z"}
    whole |= {"available_until": None, "attributes": {"price": 9.5, "code": "007", "old": True}}
    assert api.post("/items", json=[whole, {"item_id": "a/b", "attributes": {"old": None}}]).status_code == 202
    assert api.post("/items?source=stock", json={"sku": "a/b", "count": 0, "t": "x|y"}).json()["accepted"] == 1
    changed = whole | {"available": False, "attributes": {"price": 9.5, "code": "007", "tags": ["x", "y"]}}
    api.system.eventually(lambda: api.get("/items/a%2Fb").json() == changed)


def test_what_workers_will_drop_or_may_misread_is_said(api):
    answer = api.post(
        "/events", json=[click("cy", "i1", type="purchse"), {"user_id": "cy", "item_id": "i1", "action": "like"}]
    )
    assert ["action" in each or "purchse" in each for each in answer.json()["warnings"]] == [True, True]
    assert api.post("/events", json=[]).json()["accepted"] == 0


@pytest.mark.parametrize(
    ("path", "body", "status", "cause"),
    [
        ("/events", [GOOD, GOOD, {"user_id": "u"}], 422, "record 2: item_id is missing"),
        ("/events", [GOOD, GOOD | {"timestamp": "soon"}], 422, "record 1: timestamp"),
        ("/events", [GOOD, None], 422, "record 1: the record is not a JSON object"),
        ("/events", [GOOD | {"note": "x" * 300_000}], 422, "events.max_bytes"),
        ("/events", b'[{"user_id": 1, "item_id": 1}', 422, "body"),
        ("/events", b"[" * 100_000, 422, "body"),
        ("/events", b'{"user_id": "\xff", "item_id": 1}', 422, "UTF-8"),
        ("/events", b"", 422, "no value"),
        ("/events", [GOOD] * 10_001, 422, "at most 10,000 records"),
        ("/events", b" " * (2**22 + 1), 413, "at most"),
        ("/events?source=orders", {"customer": "u", "lines": [{"sku": 1}, {}]}, 422, "record 0: element 1"),
        ("/events?source=orders", [{"customer": "u", "lines": [{"sku": 1}] * 9_000}] * 6, 422, "50,000"),
        ("/events?source=nothing", GOOD, 404, "there is no source nothing"),
        ("/events?source=stock", GOOD, 422, "reads items, not events"),
        ("/events?source=keyed", GOOD, 422, "reads user_id from key:"),
        ("/items", [{"item_id": "i1"}, {"item_id": "i2", "attributes": {"a": {"b": 1}}}], 422, "record 1"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_bad_body_is_named_and_nothing_is_sent(api, path, body, status, cause):
    before = end_offsets(api.system)
    response = api.post(path, content=body if isinstance(body, bytes) else json.dumps(body))
    assert response.status_code == status
    assert cause in response.json()["error"]
    assert end_offsets(api.system) == before


def test_requests_that_share_a_delivery_all_count(api):
    with ThreadPoolExecutor(20) as pool:
        answers = list(pool.map(lambda _: api.post("/events", json=click("bo", "i1")), range(100)))
    assert {answer.status_code for answer in answers} == {202}
    assert logged(api, "bo")["i1"]["events"] == 100


def test_a_topic_that_would_be_misread_or_is_missing_takes_nothing(system):
    system.configure(sources={"own": {"topic": system.topics.events, "types": {"like": "dislike"}}})
    with served(system) as api:
        assert api.post("/events", json=GOOD).status_code == 202
        assert "kafka.events_topic" in api.post("/events", json=GOOD | {"type": "like"}).json()["error"]
        assert len(records(system, system.topics.events)) == 1

        system.delete_topic(system.topics.items)
        missing = api.post("/items", json={"item_id": "i1"})
        assert (missing.status_code, system.topics.items in missing.json()["error"]) == (503, True)


def test_lists_are_served_while_posts_wait_for_kafka(api, monkeypatch):
    over, waiting, send = threading.Event(), [], Outbox.send

    def deliver(publisher, topic, records):
        if topic == api.system.topics.events:
            over.wait(60)
            raise OutageError("Kafka did not take records")

    monkeypatch.setattr(Publisher, "deliver", deliver)
    monkeypatch.setattr(Outbox, "send", lambda outbox, records: waiting.append(records) or send(outbox, records))
    with ThreadPoolExecutor(60) as pool:  # more than the server has threads
        posts = [pool.submit(api.post, "/events", json=GOOD) for _ in range(60)]
        api.system.eventually(lambda: len(waiting) == 60)
        assert api.get("/trending").is_success
        assert not any(post.done() for post in posts)
        over.set()
        assert {post.result().status_code for post in posts} == {503}
    monkeypatch.undo()
    assert api.post("/events", json=GOOD).status_code == 202
