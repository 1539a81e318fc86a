"""Requests that arrive together are ranked together, and each gets what it would have got alone."""

import asyncio
import random
from concurrent.futures import ThreadPoolExecutor

import pytest

from streamrec.errors import OutageError
from streamrec.ranking.request import Request
from streamrec.services.queries.lists import recommend, recommend_each
from streamrec.services.runtime.snapshot import SnapshotLoader
from streamrec.web.batching import Batcher
from tests.logs import GENRES, START, clicks, item_ids
from tests.system import System
from tests.web.serving import served, user

SETTINGS = {
    "slots": {
        "alike": {"where": {"genre": {"same": True}}, "max_per": {"shelf": 2}},
        "radio": {"allow_repeats": True},
        "tried": {"list_length": 6},
    },
    "experiments": {"trial": {"slot": "tried", "variants": {"a": {}, "b": {"ranker": "trending", "list_length": 3}}}},
}
IDS = [*(f"u{n}" for n in range(12)), "u1", "phone", "tablet", "stranger", ""]


@pytest.fixture(scope="module")
def api(servers, tmp_path_factory):
    with System(servers.environment, tmp_path_factory.mktemp("batching"), **SETTINGS) as system:
        system.load(clicks(600))
        links = {"phone": "u2", "tablet": "newcomer"}
        system.load(
            [{"type": "alias", "user_id": to, "previous_id": of, "timestamp": START} for of, to in links.items()]
        )
        system.load(
            [{"item_id": f"i{n}", "attributes": {"genre": f"g{n % GENRES}", "shelf": n % 7}} for n in range(90)]
        )
        system.train()
        with served(system) as client:
            yield client


def essence(answer):
    listed = [(pick.item_id, round(pick.score, 4)) for pick in answer.items]
    return answer.user_id, answer.event_count, answer.source, answer.variant, listed


@pytest.mark.parametrize(
    "shared",
    [{}, {"slot": "alike"}, {"slot": "radio"}, {"slot": "tried"}, {"limit": 500}, {"only": ["i1", "i2", "i3", "i4"]}],
)
def test_a_list_does_not_depend_on_who_else_asks(api, shared):
    deployment, rng = api.system.deployment, random.Random(0)
    snapshot = SnapshotLoader(deployment.database, slots=deployment.settings.all_rules).current
    some = ["unknown", *(f"i{n}" for n in range(9))]
    requests = [
        Request.of(items=rng.sample(some, rng.randrange(3)), exclude=rng.sample(some, rng.randrange(4)), **shared)
        for _ in IDS
    ]

    together = recommend_each(deployment, snapshot, IDS, requests)

    alone = [recommend(deployment, snapshot, id or None, request=each) for id, each in zip(IDS, requests, strict=True)]
    assert list(map(essence, together)) == list(map(essence, alone))
    assert [answer.user_id for answer in together[-4:]] == ["u2", "newcomer", "stranger", ""]
    for answer, request in zip(together, requests, strict=True):
        assert not {pick.item_id for pick in answer.items} & {*request.items, *request.exclude}


def test_simultaneous_requests_get_their_own_answers_and_errors(api):
    queries = ["", "?exclude=i3", "?slot=radio", "?slot=missing", "?where=genre:g1", "?where=genre:g2", "?limit=2"]
    paths = [user(id) + query for id in [*IDS[:6], "bad\0id"] for query in queries]

    def ask(path):
        response = api.get(path)
        return item_ids(response.json()) if response.is_success else response.json()["error"]

    with ThreadPoolExecutor(16) as pool:
        assert list(pool.map(ask, paths)) == list(map(ask, paths))


def test_batches_hold_one_kind_and_survive_a_failure_and_a_client_that_leaves():
    batches = []

    def doubled(numbers):
        batches.append(numbers)
        if 0 in numbers:
            raise OutageError("down")
        return [2 * number for number in numbers]

    async def story():
        batcher = Batcher(doubled)
        asked = [asyncio.create_task(batcher.ask(number % 2, number)) for number in range(6)]
        await asyncio.sleep(0)
        asked[3].cancel()
        return await asyncio.gather(*asked, return_exceptions=True), await batcher.ask(0, 8)

    answers, later = asyncio.run(story())

    assert sorted(batches) == [[0, 2, 4], [1, 3, 5], [8]]
    assert all(isinstance(answer, OutageError) for answer in answers[::2])
    assert (answers[1], answers[5], later) == (2, 10, 16)


def test_the_shortcut_answers_as_the_routes_do(api):
    """Asking for no explanation in so many words takes a request the long way."""

    def essentials(response):
        body = {name: value for name, value in response.json().items() if name != "generated_at"}
        return response.status_code, body, response.headers["content-type"], response.headers["cache-control"]

    queries = ["slot=tried", "limit=3&exclude=i1&exclude=i%32", "where=genre:g1&where=Genre:g2", "slot=", "where=x"]
    queries += ["limit=0", "limit=1.5", "limit=+2", "limit=2&limit=3", "exclude=", "exclude=%ff", "other=1", "limit"]
    for path in (f"{user(id)}?{query}" for id in ("u1", "a/b é", "phone") for query in queries):
        assert essentials(api.get(path)) == essentials(api.get(f"{path}&explain=false")), path
    bodies = [{}, [], {"user_id": 7}, {"user_id": "u1", "items": ["i1", 2], "limit": "3"}, {"only": []}, {"slot": None}]
    for body in [*bodies, {"where": {"shelf": {"max": 3}}}, {"user_id": ""}, {"limit": 2.5}, {"other": 1}]:
        plain, routed = (api.post(f"/recommendations{query}", json=body) for query in ("", "?explain=false"))
        assert essentials(plain) == essentials(routed), body


def test_a_new_title_reaches_lists(api):
    def title():
        return api.post("/recommendations", json={"only": ["i5"]}).json()["items"][0]["title"]

    assert title() is None
    api.system.load([{"item_id": "i5", "title": "Kettle"}])
    api.system.eventually(lambda: title() == "Kettle")
