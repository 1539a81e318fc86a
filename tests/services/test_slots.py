"""Pushed slots and the catalogue, through real Kafka and Postgres."""

import json
import time
from contextlib import closing

import pytest

from streamrec.broker.publisher import Publisher
from streamrec.services.admin.check import check
from streamrec.services.admin.erase import erase
from streamrec.services.queries.status import read_status
from streamrec.services.scheduler.repair import OutputRepair
from tests.logs import GENRES, START, click, clicks, counts, item_ids, items_had

EVENTS = clicks(600)
SLOTS = {
    "again": {"allow_repeats": "only", "list_length": 5, "push": True},
    "cheap": {"where": {"price": {"max": 9}}, "push": True},
}


def number(item):
    return int(item[1:])


@pytest.fixture
def shop(make_system):
    """Item n costs n, and no list may hold genre 2."""
    system = make_system(slots=SLOTS, ranking={"where": {"genre": {"not": "g2"}}, "republish_per_second": 0})
    system.load(EVENTS)
    system.load([{"item_id": f"i{n}", "attributes": {"genre": f"g{n % GENRES}", "price": n}} for n in range(90)])
    version = system.train()
    system.worker()
    for slot in None, *SLOTS:
        system.await_lists(counts(EVENTS), version, slot=slot)
    return system


def listed(system, slot=None):
    return {item for found in system.lists(slot).values() if found for item in item_ids(found)}


def settled(system):
    system.eventually(lambda: read_status(system.deployment).stale_lists == 0)
    assert system.differences() == []


def test_each_slot_has_its_own_topic_and_rules_and_inherits_where(shop):
    shop.send(more := [click("u0", "i3", timestamp=START + 1000), click("new", "i1", timestamp=START + 1000)])
    had = items_had(EVENTS, more)
    default, again, cheap = (shop.await_lists(counts(EVENTS, more), slot=slot) for slot in (None, *SLOTS))
    for user, own in had.items():
        allowed = {f"i{n}" for n in range(90) if n % GENRES != 2}
        assert [lists[user]["slot"] for lists in (default, again, cheap)] == ["default", "again", "cheap"]
        assert len(set(item_ids(default[user])) & allowed - own) == 20
        assert (
            len(set(item_ids(again[user])) & allowed & own) == min(5, len(allowed & own)) == len(again[user]["items"])
        )
        assert set(item_ids(cheap[user])) == {item for item in allowed - own if number(item) <= 9}
    settled(shop)
    assert item_ids(shop.cli_json("recommend", "u0", "--slot", "again")) == item_ids(again["u0"])
    assert (
        json.loads(shop.cli("tail", "--slot", "cheap", "--no-follow", "--count=1", "--json").stdout)["slot"] == "cheap"
    )


def test_idle_users_lists_follow_attributes_and_a_stock_feed_clears_none(shop):
    shop.load([{"item_id": "i0", "attributes": {"price": 50}}, {"item_id": "i30", "attributes": {"price": 1}}])
    shop.load([{"item_id": "i2", "available": True}, {"item_id": "i5", "attributes": {"genre": None}}])
    shop.eventually(lambda: listed(shop, "cheap") == {f"i{n}" for n in (1, 3, 4, 5, 6, 7, 9, 30)})
    settled(shop)


def test_windows_open_and_close_with_no_event(shop):
    soon = int((time.time() + 3) * 1e6)
    new = {"item_id": "i100", "available_from": soon, "attributes": {"price": 1}}
    shop.load([{"item_id": "i1", "available_until": soon}, new])
    assert shop.sql("SELECT id, offered FROM items WHERE id IN ('i1', 'i100') ORDER BY id") == [
        ("i1", True),
        ("i100", False),
    ]
    shop.eventually(
        lambda: "i100" in listed(shop, "cheap") and all("i1" not in listed(shop, s) for s in (None, *SLOTS))
    )
    settled(shop)


def test_a_hidden_item_leaves_every_list_of_its_user_and_changes_no_taste(shop):
    item, factor = item_ids(shop.lists("again")["u0"])[0], shop.sql("SELECT factor FROM users WHERE id = 'u0'")
    shop.send(hide := [click("u0", item, type="hide", timestamp=START)])
    assert item not in item_ids(shop.await_lists(counts(EVENTS, hide), slot="again")["u0"])
    shop.eventually(lambda: shop.sql("SELECT sum(event_count) FROM users") == [(len(EVENTS) + 1,)])
    assert shop.sql("SELECT factor FROM users WHERE id = 'u0'") == factor


def test_a_slot_is_added_changed_and_removed_by_settings_and_erasure_reaches_it_still(shop):
    def restart(**slots):
        shop.stop_threads()
        shop.configure(slots=slots)
        created = shop.deployment.migrate()
        shop.worker()
        return created

    top = {"ranker": "trending", "list_length": 3, "push": True, "pin": [{"item_id": "i88", "position": 2}]}
    assert restart(top=top, again=SLOTS["again"] | {"list_length": 2}) == [f"{shop.topics.recommendations}.top"]
    had = items_had(EVENTS)
    for user, found in shop.await_lists(counts(EVENTS), slot="top").items():
        assert (item_ids(found)[1] == "i88", found["source"]) == ("i88" not in had[user], "trending")
    shop.eventually(lambda: max(len(found["items"]) for found in shop.lists("again").values()) == 2)
    restart(cheap={"push": False})
    settled(shop)
    erase(shop.deployment, Publisher(shop.settings), "u1")
    assert [shop.lists(slot)["u1"] for slot in (None, "top", *SLOTS)] == [None] * 4


def test_verify_notices_a_wrong_last_record_in_a_slot_and_repair_mends_it(shop):
    right = shop.lists("cheap")["u4"]
    late = [(name, b"5" if name == "revision" else value) for name, value in shop.records[0].headers()]
    shop.send([b'{"items": []}'], shop.topics.of_slot("cheap"), key="u4", headers=late)
    assert [(each.user_id, each.detail[-17:]) for each in shop.differences()] == [("u4", "in the slot cheap")]
    with closing(OutputRepair(shop.deployment, "cheap")) as repair:
        for _ in range(3):
            repair.step()
    assert shop.lists("cheap")["u4"]["items"] == right["items"]
    assert shop.differences() == []


def test_a_rule_that_can_do_nothing_is_named_by_check_and_status(shop):
    def findings():
        [rules] = [finding.problem for finding in check(shop.deployment) if finding.subject == "rules"]
        return rules, [p.message for p in read_status(shop.deployment).problem_details if p.name == "RuleIdle"]

    assert findings() == (None, [])
    typos = {"where": {"Genre": {"max": 1}, "departmnet": {"not": "x"}}, "pin": [{"item_id": "gone", "position": 1}]}
    shop.configure(slots={"typos": typos})
    expected = [
        "the slot typos gives a min or max for Genre, which is not a number in any item",
        "the slot typos names the attribute departmnet, which no item has",
        "the slot typos pins gone, which is not a known item",
    ]
    assert findings() == ("; ".join(expected), expected)


def test_a_new_title_outdates_lists_and_a_new_price_does_not(system):
    def grew_with(**record):
        [before] = system.sql("SELECT catalog_grew FROM state")
        system.load([{"item_id": "i1", **record}])
        return system.sql("SELECT catalog_grew FROM state") != [before]

    system.load([{"item_id": "i1", "title": "Red mug", "attributes": {"price": 3}}])
    assert not grew_with(title="Red mug", attributes={"price": 4})
    assert grew_with(title="Blue mug")
