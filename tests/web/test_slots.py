"""Slots, rules and items over HTTP."""

import json

import pytest
from playwright.sync_api import expect

from streamrec.ranking.request import Request
from streamrec.services.queries.lists import recommend
from streamrec.web.backend import Backend
from tests.logs import GENRES, START, click, clicks, item_ids, items_had
from tests.system import System
from tests.web.browser import look_up, press
from tests.web.serving import served, user

EVENTS = clicks(600)
JSON = {"Content-Type": "application/json"}
NUMBERS = range(90)
SLOTS = {
    "again": {"allow_repeats": "only", "consumed_by": ["purchase"], "cooldown_seconds": 3600},
    "cheap": {"where": {"price": {"max": 30}}, "list_length": 4},
    "varied": {"max_per": {"shelf": 1}, "list_length": 5},
    "radio": {"allow_repeats": True, "list_length": 5},
}
ANA = [
    click("ana", "i0", type="purchase", timestamp=START),
    click("ana", "i3", type="purchase"),
    click("ana", "i6", type="dislike", timestamp=START),
    click("ana", "i9", type="hide", timestamp=START),
    click("ana", "i12", timestamp=START),
]


@pytest.fixture(scope="module")
def api(servers, tmp_path_factory):
    """Item n costs n, and no list may hold genre 2."""
    rules = {"slots": SLOTS, "ranking": {"where": {"genre": {"not": "g2"}}}}
    with System(servers.environment, tmp_path_factory.mktemp("slots"), **rules) as system:
        system.load([*EVENTS, *(event for event in ANA if "timestamp" in event)])
        attributes = ({"genre": f"g{n % GENRES}", "price": n, "shelf": f"a:{n % 7}", "odd": n % 2 > 0} for n in NUMBERS)
        system.load([{"item_id": f"i{n}", "attributes": each} for n, each in enumerate(attributes)])
        odd = [{"item_id": "gone", "available": False}, {"item_id": "a/similar", "available_from": "2100-01-01"}]
        system.load(odd)
        system.train()
        system.load([ANA[1] | {"timestamp": system.sql("SELECT now()::text")[0][0]}])
        with served(system) as client:
            yield client


def numbers(response):
    assert response.is_success, response.text
    return [int(item[1:]) for item in item_ids(response.json())]


def why(api, item, user_id="ana", **options):
    return api.get(user(user_id, "/why"), params={"item": item} | options).json()


@pytest.mark.parametrize("path", [user("stranger"), user("ana"), "/trending", "/items/i0/similar"])
def test_every_list_keeps_its_slot_and_is_narrowed_by_the_query(api, path):
    def listed(query):
        return set(numbers(api.get(f"{path}?exclude=i0&exclude=i3&exclude=i6&exclude=i9&exclude=i12&{query}")))

    allowed = {n for n in NUMBERS if n % GENRES != 2} - {0, 3, 6, 9, 12}
    assert listed("limit=500&exclude=unknown") == allowed
    assert len(listed("slot=cheap")) == 4
    assert listed("slot=cheap&limit=500") == {n for n in allowed if n <= 30}
    assert listed("where=price:4.0&where=Price:7&where=price:10&where=odd:false") == {4, 10}
    assert listed("limit=500&where=shelf:a:3") == {n for n in allowed if n % 7 == 3}
    assert listed("where=genre:g2") == listed("slot=cheap&where=price:31") == set()


def test_a_posted_request_gives_the_list_of_the_same_query(api):
    body = {"user_id": "u1", "slot": "cheap", "where": {"odd": True}, "exclude": ["i1"], "limit": 3, "items": None}
    posted = api.post("/recommendations", json=body).json()
    assert posted["items"] == api.get(user("u1") + "?slot=cheap&where=odd:true&exclude=i1&limit=3").json()["items"]
    assert (posted["slot"], len(posted["items"])) == ("cheap", 3)
    assert numbers(api.post("/recommendations")) == numbers(api.get("/trending"))


def test_a_basket_shapes_the_list_and_nothing_is_stored(api):
    basket, before = ["i1", "i4", "i7", "unknown"], api.system.sql("SELECT count(*) FROM users")
    answer = api.post("/recommendations", json={"user_id": "visitor", "items": basket, "limit": 5, "explain": True})
    assert answer.json()["source"] == "personal"
    assert not {*basket} & {*item_ids(answer.json())}
    assert sum(n % GENRES == 1 for n in numbers(answer)) >= 4
    assert {cause["item_id"] for cause in answer.json()["items"][0]["reasons"]["because"]} & {*basket}
    assert api.system.sql("SELECT count(*) FROM users") == before


def test_only_ranks_a_thousand_long_ids_with_repeats(api):
    had = min(item for item in items_had(EVENTS)["u1"] if int(item[1:]) % GENRES != 2)
    only = [had, "i2", "gone", "i88", *(f"{n:x>256}" for n in range(996))]
    assert {*item_ids(api.post("/recommendations", json={"user_id": "u1", "only": only}).json())} == {had, "i88"}


@pytest.mark.parametrize(
    ("path", "body", "status", "cause"),
    [
        ("/trending?slot=deals", None, 404, "there is no slot deals"),
        ("/trending?slot=cheap&slot=again", None, 422, "query.slot: given more than once"),
        ("/trending?where=colour:red", None, 422, "no item has the attribute colour"),
        ("/trending?where=genre", None, 422, "'genre' is not NAME:VALUE"),
        ("/trending?limit=0", None, 422, "query.limit"),
        ("/trending?exclude=a%00", None, 422, "exclude"),
        ("/trending?only=i1", None, 422, "query.only: unknown option"),
        ("/users/ana/why", None, 422, "query.item"),
        ("/users/ana/why?item=nothing", None, 404, "there is no item nothing"),
        ("/items/nothing", None, 404, "there is no item nothing"),
        ("/items/nothing/together", None, 404, "there is no item nothing"),
        ("/items/i1/together?slot=deals", None, 404, "there is no slot deals"),
        ("/recommendations", {"items": ["\ud800"]}, 422, "UTF-8"),
        ("/recommendations", {"where": {"genre": "\ud800"}}, 422, "where.genre"),
        ("/recommendations", {"slot": "\ud800"}, 404, "there is no slot"),
        ("/recommendations", {"\ud800": 1}, 422, "body"),
        ("/recommendations", {"slot": "deals"}, 404, "there is no slot deals"),
        ("/recommendations", {"user": None}, 422, "body.user"),
        ("/recommendations", {"user_id": ""}, 422, "body.user_id"),
        ("/recommendations", {"items": "i1"}, 422, "body.items"),
        ("/recommendations", {"only": ["i1"] * 1001}, 422, "at most 1000"),
        ("/recommendations", {"where": {"genre": {"max": 1}}}, 422, "genre is not a number"),
        ("/recommendations", {"where": {"price": {"under": 1}}}, 422, "under"),
        ("/recommendations", {"exclude": ["x" * 2**20]}, 413, "at most"),
    ],
)
def test_a_bad_request_is_named(api, path, body, status, cause):
    response = api.post(path, content=json.dumps(body), headers=JSON) if body else api.get(path)
    assert response.status_code == status
    assert cause in response.json()["error"]


def test_a_new_server_has_sorted_all_that_its_slots_need(api, monkeypatch):
    deployment = api.system.deployment
    snapshot = Backend(deployment, list).snapshot
    for derived in ("orders._joined", "rules.Rules._passing"):
        monkeypatch.setattr(f"streamrec.ranking.{derived}", lambda *_: pytest.fail("a request had to derive this"))
    for slot in None, *SLOTS:
        assert recommend(deployment, snapshot, "ana", request=Request(slot=slot, limit=30)).items


def test_an_item_has_its_window_and_typed_attributes(api):
    whole = {"title": None, "available": True, "available_from": None, "available_until": None}
    attributes = {"genre": "g1", "price": 1, "shelf": "a:1", "odd": True}
    assert api.get("/items/i1").json() == whole | {"item_id": "i1", "attributes": attributes}
    later = {"item_id": "a/similar", "available_from": "2100-01-01T00:00:00Z", "attributes": {}}
    assert api.get("/items/a%2Fsimilar").json() == whole | later


@pytest.mark.parametrize(
    ("item", "options", "rules", "words"),
    [
        ("gone", {}, ["withdrawn"], "withdrawn"),
        ("a/similar", {}, ["window"], "opens at 2100-01-01"),
        ("i2", {}, ["where"], 'its genre is "g2", and [ranking] asks for {"not": ["g2"]}'),
        ("i12", {}, ["had"], "has had it"),
        ("i6", {"slot": "radio"}, ["disliked"], "dislikes"),
        ("i9", {"slot": "radio"}, ["hidden"], "hidden"),
        ("i3", {"slot": "again"}, ["cooldown"], "3,600 s"),
        ("i12", {"slot": "again"}, ["not_had"], "has not had it (purchase)"),
        ("i3", {"slot": "radio"}, ["just_had"], "just had it"),
        ("i1", {"exclude": "i1"}, ["excluded"], "request"),
        ("gone", {"slot": "cheap"}, ["withdrawn", "where"], "it has no price"),
    ],
)
def test_why_names_the_rule(api, item, options, rules, words):
    answer = why(api, item, **options)
    assert (answer["position"], [each["rule"] for each in answer["kept_out_by"]]) == (None, rules)
    assert words in answer["kept_out_by"][-1]["message"]


def test_why_names_the_table_of_each_failed_test(api):
    failed = why(api, "i32", slot="cheap", where="odd:true")["kept_out_by"]
    assert [(each["table"], each["attribute"]) for each in failed] == [
        ("slots.cheap", "price"),
        ("ranking", "genre"),
        ("request", "odd"),
    ]


def test_why_agrees_with_the_list_and_tells_a_cap_from_a_low_rank(api):
    listed, uncapped = numbers(api.get(user("u1") + "?slot=varied")), numbers(api.get(user("u1") + "?limit=500"))
    above_the_last, seen = uncapped[: uncapped.index(listed[-1])], set()
    for n in uncapped:
        answer = why(api, f"i{n}", "u1", slot="varied")
        rules = [each["rule"] for each in answer["kept_out_by"]]
        seen.add(tuple(rules))
        if n in listed:
            assert (answer["position"], rules) == (listed.index(n) + 1, [])
            continue
        same_shelf = [f"i{other}" for other in listed if other % 7 == n % 7]
        assert rules == ["ranked_too_low"] * (n not in above_the_last) + ["max_per"] * len(same_shelf)
        assert item_ids({"items": answer["kept_out_by"][-1]["filled_by"]}) == same_shelf
    assert {("max_per",), ("ranked_too_low",), ("ranked_too_low", "max_per")} <= seen


def test_the_dashboard_shows_a_slot_an_item_and_the_rule_that_keeps_it_out(api, page):
    page.goto(api.server.url)
    look_up(page, "u1")
    page.get_by_label("Slot").select_option("cheap")
    cheap = item_ids(api.get(user("u1") + "?slot=cheap").json())
    expect(page.locator("#list a")).to_have_text(cheap)

    page.locator("#list").focus()
    for key in ("ArrowDown", "ArrowDown", "Enter"):
        page.keyboard.press(key)
    expect(page.locator("#placement")).to_have_text("Number 2 in the cheap list of u1")
    expect(page.locator("#attributes")).to_contain_text(f"price{cheap[1][1:]}")
    for part in ("similar", "together"):
        neighbours = api.get(f"/items/{cheap[1]}/{part}?slot=cheap").json()
        expect(page.locator(f"#{part} a")).to_have_text(item_ids(neighbours))

    page.get_by_label("Item id").fill("a/similar")
    press(page, "Show")
    expect(page.locator("#item-summary")).to_contain_text("window not yet open")
    expect(page.locator("#placement li")).to_contain_text(["opens at 2100", "[slots.cheap] asks for"])
    page.get_by_label("Item id").fill("nothing")
    press(page, "Show")
    expect(page.locator("#item-notice")).to_have_text("there is no item nothing")
    expect(page.locator("#item-details")).to_be_hidden()
