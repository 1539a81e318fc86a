"""`max_impressions` on pushed and requested lists, on real servers."""

import time

import pytest

from streamrec.ranking.request import Request
from streamrec.services.queries.lists import recommend
from streamrec.services.runtime.snapshot import SnapshotLoader
from streamrec.services.writing import impression_caps
from streamrec.store import impressions
from tests.logs import alias, click, clicks, counts, item_ids
from tests.outcomes import counted, impression


def shown(user, item, times, start=-600, **fields):
    now = time.time()
    return [impression(user, item, timestamp=now + start + second, **fields) for second in range(times)]


def requested(system, user, **request):
    snapshot = SnapshotLoader(system.deployment.database, slots=system.settings.all_rules).current
    return [pick.item_id for pick in recommend(system.deployment, snapshot, user, request=Request(**request)).items]


def trained(system):
    system.load(history := clicks(1_500))
    system.train()
    return counts(history)


def test_a_pushed_list_drops_the_item_until_the_user_responds(make_system, monkeypatch):
    monkeypatch.setattr(impressions, "_MOST_AT_ONCE", 1_000)
    rules = {"allow_repeats": True, "list_length": 10}
    slots = {"uncapped": {"push": True, "max_impressions": 1_000}}
    system = make_system(ranking=rules | {"max_impressions": 3}, slots=slots)
    users = trained(system)
    system.worker()
    before = dict(system.await_lists(users))
    first, second = item_ids(before["u1"])[:2]
    system.load(shown("u1", first, 2) + shown("u1", second, 2) + shown("u2", "unlisted", 3))
    system.load(shown("u1", first, 1, slot="uncapped"))

    system.eventually(lambda: first not in item_ids(system.lists()["u1"]))
    capped = item_ids(system.lists()["u1"])
    assert (len(capped), capped[0]) == (10, second)
    assert capped == requested(system, "u1")
    assert item_ids(system.await_lists(users, slot="uncapped")["u1"])[0] == first
    assert {user for user, last in system.lists().items() if last != before[user]} == {"u1"}
    assert system.differences() == []

    # A list would hold back the item of the last event, so another follows it.
    system.send([click("u1", first, timestamp=time.time() - 300), click("u1", second, timestamp=time.time() - 200)])
    assert first in item_ids(system.await_lists(users | {"u1": users["u1"] + 2})["u1"])
    system.send(shown("u1", first, 2, start=-100))
    counted(system)
    assert first in requested(system, "u1")
    system.send(shown("u1", first, 1, start=-50))
    counted(system)
    system.eventually(lambda: first not in item_ids(system.lists()["u1"]))


@pytest.mark.parametrize("ranker", ["learned", "fold_in", "trending"])
def test_requested_lists_keep_it_and_stay_full(make_system, ranker):
    pinned = {"max_impressions": 2, "ranker": ranker, "pin": [{"item_id": "i4", "position": 3}]}
    system = make_system(slots={"capped": pinned})
    trained(system)
    for user in "u1", "no-events":
        listed = requested(system, user, slot="capped")
        system.load([each for item in [*listed, "i4"] for each in shown(user, item, 2)])
        after = requested(system, user, slot="capped")
        assert len(after) == 20
        assert set(after).isdisjoint([*listed, "i4"])
        assert set(requested(system, user)) & set(listed)


def test_a_variant_may_have_it_and_a_devices_impressions_count(make_system):
    system = make_system(experiments={"e": {"variants": {"control": {}, "capped": {"max_impressions": 2}}}})
    users = trained(system)
    system.worker()
    tops = {user: item_ids(last)[0] for user, last in system.await_lists(users).items()}
    system.load([each for user, top in tops.items() for each in shown(user, top, 1) + shown(f"{user}'s", top, 1)])
    system.send([alias(user, f"{user}'s") for user in tops])
    counted(system)

    def wrong():
        lists = system.lists()
        return [user for user in tops if (tops[user] in item_ids(lists[user])) != (lists[user]["variant"] == "control")]

    system.eventually(lambda: not wrong())
    assert {system.lists()[user]["variant"] for user in tops} == {"control", "capped"}


def test_verify_finds_a_list_that_breaks_it(make_system, monkeypatch):
    system = make_system(ranking={"max_impressions": 1})
    users = trained(system)
    system.worker()
    top = item_ids(system.await_lists(users)["u1"])[0]
    monkeypatch.setattr(impression_caps, "outdate_lists", lambda tx, items: None)
    system.load(shown("u1", top, 1))
    assert [(each.user_id, each.check) for each in system.differences()] == [("u1", "list")]
