"""Each recipe of docs/recipes.md, with its own settings and requests, on a simulated log."""

import json
import re
import time
import tomllib
from collections import Counter
from contextlib import contextmanager
from pathlib import Path

from tests.logs import GENRES, START, click, clicks, counts, item_ids
from tests.web.serving import served

SECTIONS = Path(__file__).parents[2].joinpath("docs/recipes.md").read_text("utf-8").split("\n## ")[1:]
OTHERS = [event for event in clicks(1500, users=120) if event["user_id"] != "u1"]


@contextmanager
def following(make_system, heading, attributes, own_events):
    """Yields the system, and a function that sends the recipe's next request and gives the items that come back."""
    [section] = [text for text in SECTIONS if text.startswith(heading)]
    system = make_system(**tomllib.loads(re.search(r"```toml\n(.*?)```", section, re.DOTALL)[1]))
    system.load(events := OTHERS + own_events)
    system.load({"item_id": f"i{n}", "available_from": START, "attributes": attributes(n)} for n in range(90))
    version = system.train()
    system.worker()
    system.await_lists(counts(events), version)
    requests = re.findall(r"^(GET|POST) (\S+) ?(.*)", section, re.MULTILINE)
    with served(system) as client:

        def ask(until=lambda items: True):
            method, path, body = requests.pop(0)

            def answered():
                response = client.request(method, path, json=json.loads(body) if body else None)
                assert response.is_success, response.text
                items = item_ids(response.json()) if response.status_code == 200 else []
                return until(items) and [items]

            return system.eventually(answered)[0]

        yield system, ask
    assert not requests


def values(items, attributes, name):
    return Counter(attributes(int(item[1:]))[name] for item in items)


def test_a_shop(make_system):
    def product(n):
        return {"department": ["TOBACCO", "FOOD", "HOME"][n % GENRES], "category": f"c{n % 18}", "price": n % 10}

    bought = [click("u1", item, type="purchase", timestamp=START) for item in ("i1", "i4", "i3")]
    own = [*bought, click("u1", "i10", type="purchase", timestamp=time.time()), click("u1", "i7", timestamp=START)]
    with following(make_system, "A shop", product, own) as (system, ask):
        home, again, deals, alternatives, together, basket, search = (ask() for _ in range(7))
    assert list(map(len, (home, deals, alternatives, together, basket))) == [20, 8, 6, 4, 4]
    assert "TOBACCO" not in values(home + deals + together + basket, product, "department")
    assert max(values(home, product, "category").values()) <= 3 and not {"i1", "i4", "i10"} & set(home)
    assert sorted(again) == sorted(item_ids(system.lists("buy_again")["u1"])) == ["i1", "i4"]
    assert max(values(deals, product, "price")) <= 5
    assert values(alternatives, product, "department") == {"FOOD": 6} and "i7" not in alternatives
    assert len(values(together, product, "category").keys() - {"c7"}) == 4
    assert len(values(basket, product, "category").keys() - {"c7", "c12"}) == 4
    assert sorted(search) == ["i1", "i2", "i4"]


def test_a_radio(make_system):
    def track(n):
        return {"artist": f"a{n % 45}", "genre": f"g{n % GENRES}", "explicit": n % 5 == 0}

    played = {"i1": 200_000, "i4": 200_000, "i16": 2_000}
    own = [click("u1", item, type="listen", played_ms=ms, timestamp=time.time()) for item, ms in played.items()]
    with following(make_system, "A music", track, own) as (system, ask):
        queue, station, _ = ask(), ask(), ask()
        assert len(values(queue, track, "artist")) == 10 and not played.keys() & queue
        assert (values(station, track, "genre"), values(station, track, "explicit")) == ({"g1": 10}, {False: 10})
        assert "i13" not in item_ids(system.await_lists(counts(OTHERS, own, own[:1]), slot="radio")["u1"])


def test_a_front_page(make_system):
    def story(n):
        return {"section": ["city", "sport", "arts"][n % GENRES]}

    with following(make_system, "A news", story, [click("u1", "i4", timestamp=START)]) as (system, ask):
        ask()
        front, most_read, sport = ask(until=lambda items: "story-9" in items), ask(), ask()
        system.eventually(lambda: "story-9" in item_ids(system.lists()["u1"]))
    assert (front[0], len(front), len(most_read)) == ("i1", 12, 5)
    assert values(set(front) - {"story-9"}, story, "section") == {"city": 3, "sport": 4, "arts": 4}
    assert values(sport, story, "section") == {"sport": 4}
