"""Variants on pushed and requested lists, through real Kafka and Postgres."""

import pytest

from streamrec.services.queries.status import read_status
from streamrec.store import state
from tests.logs import GENRES, START, click, clicks, counts, item_ids
from tests.web.serving import served, user

EVENTS = clicks(600)
VARIANTS = {
    "control": {},
    "cheap": {"where": {"price": {"max": 40}}, "list_length": 5, "pin": [{"item_id": "rare", "position": 1}]},
    "holdout": {"ranker": "trending"},
}
EXPERIMENTS = {
    "prices": {"variants": VARIANTS},
    "longer": {"slot": "row", "variants": {"short": {}, "long": {"list_length": 7}}},
}


@pytest.fixture
def shop(make_system):
    """Item n costs n, and no list may hold genre 2."""
    ranking = {"where": {"genre": {"not": "g2"}}, "republish_per_second": 0}
    system = make_system(ranking=ranking, slots={"row": {"list_length": 3}}, experiments=EXPERIMENTS)
    system.load(EVENTS)
    system.load([{"item_id": f"i{n}", "attributes": {"genre": f"g{n % GENRES}", "price": n}} for n in range(90)])
    system.load([{"item_id": "rare", "attributes": {"price": 1}}])
    version = system.train()
    system.worker()
    system.await_lists(counts(EVENTS), version)
    return system


def settled(system):
    system.eventually(lambda: read_status(system.deployment).stale_lists == 0)
    assert system.differences() == []


def starts(system):
    with system.deployment.database.transaction() as tx:
        return state.read(tx).experiment_starts


def test_pushed_and_requested_lists_follow_the_same_variant(shop):
    shop.send(more := [click(f"u{n}", "i3", timestamp=START + 1000) for n in range(9)])
    lists = shop.await_lists(counts(EVENTS, more))
    assert {(found["experiment"], found["variant"]) for found in lists.values()} == {("prices", v) for v in VARIANTS}
    with served(shop) as client:
        for user_id, pushed in lists.items():
            asked = client.get(user(user_id), params={"explain": True}).json()
            assert (asked["variant"], item_ids(asked)) == (pushed["variant"], item_ids(pushed))
            assert pushed["source"] == ("trending" if pushed["variant"] == "holdout" else "personal")
            numbers = [int(item[1:]) for item in item_ids(pushed) if item != "rare"]
            assert all(number % GENRES != 2 for number in numbers)
            if pushed["variant"] == "cheap":
                assert item_ids(pushed)[0] == "rare" and len(numbers) == 4 and max(numbers) <= 40
            else:
                assert len(pushed["items"]) == 20
            row = client.post("/recommendations", json={"user_id": user_id, "slot": "row"}).json()
            assert (row["experiment"], len(row["items"])) == ("longer", {"short": 3, "long": 7}[row["variant"]])
        thrifty = next(user_id for user_id, found in lists.items() if found["variant"] == "cheap")
        kept_out = client.get(user(thrifty, "/why"), params={"item": "i89"}).json()["kept_out_by"]
        assert [each["table"] for each in kept_out if each["rule"] == "where"] == ["experiments.prices", "ranking"]
        assert len(client.get(user(thrifty), params={"limit": 2}).json()["items"]) == 2
        assert "variant" in client.get(user("stranger")).json()
        assert "variant" not in client.get("/trending").json()

    dear = item_ids(lists[thrifty])[1]  # only a variant's rule reads the price
    shop.send([{"item_id": dear, "attributes": {"price": 99}}], shop.topics.items)
    shop.eventually(lambda: dear not in item_ids(shop.lists()[thrifty]))
    settled(shop)


def test_a_change_restarts_only_that_experiment_and_its_end_clears_every_list(shop):
    def restart(**experiments):
        shop.stop_threads()
        shop._given["experiments"] = experiments
        shop.configure()
        shop.worker()

    first = starts(shop)
    restart(longer=EXPERIMENTS["longer"], same={"variants": {"a": {}, "b": {}}})
    shop.eventually(lambda: {found["experiment"] for found in shop.lists().values()} == {"same"})
    assert starts(shop)["row"] == first["row"] and starts(shop)["default"] > first["default"]
    restart()  # the items stay as they are, and only the names go
    shop.eventually(lambda: not any("variant" in found for found in shop.lists().values()))
    assert starts(shop) == {}
    settled(shop)
