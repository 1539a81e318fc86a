"""An event that was sent under several of one person's ids counts once in the report."""

import itertools
import time

import pytest

from streamrec.broker.publisher import Publisher
from streamrec.services.admin.erase import erase
from streamrec.services.writing import rollup
from tests.logs import alias, click, clicks, counts, item_ids
from tests.outcomes import DAY, Reference, await_read, counted, impression, sums

DEFAULT = ("default", None)


@pytest.mark.parametrize("queue", ["counted at once", "counted at the end", "counted a row at a time"])
def test_in_any_order_the_report_is_that_of_the_first_copies(make_system, monkeypatch, queue):
    if queue == "counted a row at a time":
        monkeypatch.setattr(rollup, "_STEP_SIZE", 1)
    system, at = make_system(slots={"asked": {}}), int(time.time()) - 2 * DAY
    system.load([{"item_id": "book", "attributes": {"price": 7.5}}])
    system.worker()
    reference, steps = Reference(system.settings, {"book": 7.5}), [[], [], []]
    for number, order in enumerate(itertools.permutations(range(3))):
        account, phone, laptop = (f"{name}{number}" for name in ("ana", "phone", "laptop"))
        shared = [
            click(account, "book", type="purchase", value=2, timestamp=at, event_id="order"),
            click(account, "book", type="dislike", timestamp=at - 200 * DAY, event_id="old"),
        ]
        own = [click(phone, "book", type="purchase", timestamp=at, event_id="own")]
        own += [impression(phone, "book", timestamp=at, event_id="view")]
        sent = [
            shared,
            [event | {"user_id": device} for event in shared for device in (phone, laptop)] + own,
            [alias(account, phone), alias(account, laptop)],
        ]
        for step, place in zip(steps, order, strict=True):
            step += sent[place]
    for records in steps:
        for record in records:
            reference.add(record, {})
        system.send(records)
        (counted if queue == "counted at once" else await_read)(system)
    reference.check(system)


def test_the_copy_goes_from_the_variant_that_counted_it_with_its_hit(make_system):
    system = make_system(experiments={"order": {"variants": {"control": {}, "other": {"ranker": "trending"}}}})
    system.load(history := clicks(1_500))
    system.train()
    system.worker()
    lists = {user: set(item_ids(found)) for user, found in system.await_lists(counts(history)).items()}
    variant = dict(zip(lists, system.settings.experiment("default").variants_of(list(lists)), strict=True))
    pairs = itertools.permutations(sorted(lists), 2)
    account, device = next((a, b) for a, b in pairs if variant[a] != variant[b] and lists[a] & lists[b])
    item, once = min(lists[account] & lists[device]), {"users": 1, "events": 1, "positive": 1, "hits": 1}
    system.send([click(user, item, timestamp=time.time(), event_id="both") for user in (account, device)])
    assert sums(counted(system)) == {("default", variant[user]): once for user in (account, device)}
    system.send([alias(account, device)])
    assert sums(counted(system)) == {("default", variant[account]): once}


@pytest.mark.parametrize("imported", ["ana", "phone"])
def test_a_copy_that_the_report_never_counted_takes_nothing_away(system, imported):
    copies = {user: click(user, "a", timestamp=time.time() - 3 * DAY, event_id="both") for user in ("ana", "phone")}
    system.load([copies.pop(imported)])
    system.worker()
    system.send(copies.values())
    await_read(system)
    system.load([alias("ana", "phone")])
    assert sums(counted(system)) == {DEFAULT: {"users": 1, "events": 1, "positive": 1}}


def test_an_erasure_before_the_copy_is_taken_back_leaves_nothing(system):
    system.worker()
    system.send([click(user, "a", timestamp=time.time() - DAY, event_id="both") for user in ("ana", "phone")])
    counted(system)
    system.send([alias("ana", "phone")])
    await_read(system)
    erase(system.deployment, Publisher(system.settings), "ana")
    assert sums(counted(system)) == {}
    assert system.sql("SELECT user_id FROM user_counts") == []
