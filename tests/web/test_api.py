import re

import pytest

from tests.logs import START, click, clicks, counts, item_ids, items_had
from tests.system import System
from tests.web.serving import operator_state, served, train_twice, user

ODD_IDS = [
    *["a", "a/b", "a%2Fb", "a%252Fb", "/a", "a/", "a//b", "a/history", "a/../b", "100%", "a b", "a+b", "a?b=c#d"],
    *["a\n", "a\\b", "-", "007", "7", "Ж/中/🎧", "مرحبا", "é", "e\u0301", "\ufffd", "x" * 256],
]


@pytest.fixture(scope="module")
def api(servers, tmp_path_factory):
    """For tests that leave the models and the planted users as they are."""
    with System(servers.environment, tmp_path_factory.mktemp("api")) as system:
        system.load([{"item_id": f"i{number}", "title": f"Title {number}"} for number in range(90)])
        system.load([click(name, name, timestamp=START) for name in [*ODD_IDS, ".", ".."]])
        system.load(clicks(400))
        system.train()
        with served(system) as client:
            yield client


@pytest.fixture
def fresh(system):
    with served(system) as client:
        yield client


def test_recommendations_are_the_list_that_workers_publish(system):
    events = clicks(400)
    system.load(events)
    version = system.train()
    system.worker()
    published = system.await_lists(counts(events), version)["u1"]
    with served(system) as api:
        answer = api.get(user("u1")).json()
    assert [{"item_id": item["item_id"], "score": item["score"]} for item in answer["items"]] == [
        item | {"score": pytest.approx(item["score"], rel=1e-4)} for item in published["items"]
    ]
    for field in published.keys() - {"items", "generated_at"}:
        assert answer[field] == published[field]
    assert answer["generated_at"].endswith("Z")


def test_reasons_come_only_when_asked_for(api):
    plain, explained = (api.get(user("u1"), params={"explain": flag}).json() for flag in (False, True))
    assert all(item.keys() == {"item_id", "score", "title"} for item in plain["items"])
    assert item_ids(explained) == item_ids(plain)
    best = explained["items"][0]
    assert best["title"] == f"Title {best['item_id'][1:]}"
    assert sum(best["reasons"]["signals"].values()) == pytest.approx(best["score"], rel=1e-4)
    assert set() < {cause["item_id"] for cause in best["reasons"]["because"]} <= items_had(clicks(400))["u1"]


def test_a_stranger_gets_the_trending_list(api):
    stranger = api.get(user("stranger")).json()
    assert (stranger["user_id"], stranger["source"], stranger["event_count"]) == ("stranger", "trending", 0)
    assert stranger["items"] == api.get("/trending").json()["items"] != []


def test_history_is_newest_first(api):
    last = [event["item_id"] for event in reversed(clicks(400)) if event["user_id"] == "u1"]
    assert item_ids(api.get(user("u1", "/history?limit=3")).json()) == list(dict.fromkeys(last))[:3]


def test_similar_items_share_the_planted_genre(api):
    similar = item_ids(api.get("/items/i1/similar?limit=5").json())
    assert len(similar) == 5
    assert "i1" not in similar
    assert sum(int(item[1:]) % 3 == 1 for item in similar) >= 3


def test_every_id_reaches_its_own_user_and_item(api):
    paths = {name: (user(name, ""), {}) for name in ODD_IDS} | {d: ("/users/-", {"dots": d}) for d in (".", "..")}
    for name, (path, query) in reversed(paths.items()):
        answer = api.get(f"{path}/recommendations", params=query).json()
        assert (answer["user_id"], answer["event_count"]) == (name, 1)
        assert item_ids(api.get(f"{path}/history", params=query).json()) == [name]
        assert api.get(f"{path.replace('users', 'items', 1)}/similar", params=query).json()["item_id"] == name
        assert api.delete(path, params=query).json() == {"user_id": name, "events_erased": 1, "existed": True}


def test_a_slash_that_a_proxy_has_decoded_still_reads(api):
    assert api.get("/users/team/ana/recommendations").json()["user_id"] == "team/ana"


@pytest.mark.parametrize(
    ("request_line", "body", "status", "cause"),
    [
        ("GET /items/nothing/similar", None, 404, "there is no item nothing"),
        ("GET /retrains/999", None, 404, "there is no retrain 999"),
        ("GET /retrains/99999999999", None, 422, "path.id"),
        ("GET /items/i1/similar?limit=501", None, 422, "query.limit"),
        ("GET /users/u1/recommendations?explain=perhaps", None, 422, "query.explain"),
        ("GET /users/a%00b/recommendations", None, 400, "without NUL"),
        ("GET /users//recommendations", None, 400, "1 to 256 bytes"),
        (f"GET /users/{'x' * 257}/history", None, 400, "1 to 256 bytes"),
        ("GET /items/%ED%A0%80/similar", None, 400, "UTF-8"),
        ("GET /docs", None, 404, "Not Found"),
        ("GET /static/..%2Fapp.py", None, 404, "Not Found"),
        ("GET /rollback", None, 405, "Method Not Allowed"),
        ("DELETE /users/%FF", None, 400, "UTF-8"),
        ("DELETE /users/u1?dots=.", None, 400, "dots"),
        ("DELETE /users/u1/history", None, 405, "Method Not Allowed"),
        ("DELETE /users/u1/", None, 404, "Not Found"),
        ("DELETE /users/u1?dry_run=true", None, 422, "query.dry_run: unknown option"),
        ("DELETE /users/u1", {"json": {"dry_run": True}}, 422, "body"),
        ("POST /rollback?version=2&version=1", None, 422, "query.version: given more than once"),
        ("POST /rollback", None, 404, "there is no earlier model"),
        ("POST /rollback?version=99999999999", None, 404, "there is no model 99999999999"),
        ("POST /rollback?verison=1", None, 422, "verison"),
        ("POST /rollback", {"json": {"verison": 1}}, 422, "verison"),
        ("POST /rollback", {"json": {"version": True}}, 422, "version"),
        ("POST /rollback?version=1", {"json": {"version": 2}}, 400, "different"),
        ("POST /rollback", {"data": {"version": 1}}, 415, "application/json"),
        ("POST /retrains", {"content": b"{", "headers": {"Content-Type": "application/json"}}, 422, "JSON"),
        ("POST /retrains", {"json": {"force": "x" * 2000}}, 413, "1024 bytes"),
    ],
)
def test_a_bad_request_names_its_cause_and_changes_nothing(api, request_line, body, status, cause):
    before = operator_state(api.system)
    response = api.request(*request_line.split(), **body or {})
    assert (response.status_code, list(response.json())) == (status, ["error"])
    assert cause in response.json()["error"]
    assert operator_state(api.system) == before


def test_every_route_refuses_an_unknown_option_before_it_acts(api):
    before = operator_state(api.system)
    for path, verbs in api.get("/openapi.json").json()["paths"].items():
        for verb in verbs:
            in_query = api.request(verb, path.replace("{id}", "1"), params={"dry_run": "true"})
            in_body = api.request(verb, path.replace("{id}", "1"), json={"dry_run": True})
            assert (in_query.status_code, in_body.status_code) == (422, 422), path
            assert "dry_run" in in_query.json()["error"]
    assert operator_state(api.system) == before
    assert api.post("/unpin", json={}).is_success


def test_erasing_an_unknown_id_says_so(api):
    assert api.delete("/users/nobody").json() == {"user_id": "nobody", "events_erased": 0, "existed": False}
    assert "There was no user nobody" in api.system.cli("erase", "nobody").stdout


def test_openapi_gives_every_route_a_typed_answer(api):
    described = api.get("/openapi.json").json()
    operations = {
        f"{verb.upper()} {path}": each for path, item in described["paths"].items() for verb, each in item.items()
    }
    assert {"GET /users/{id}/recommendations", "DELETE /users/{id}", "POST /rollback"} <= operations.keys()
    del operations["GET /metrics"]
    for operation in operations.values():
        for answer in operation["responses"].values():
            assert "#/components/schemas/" in str(answer["content"]["application/json"]["schema"])
    assert described["components"]["securitySchemes"]["token"]["scheme"] == "bearer"


def test_openapi_names_every_key_of_a_users_export(api):
    described = api.get("/openapi.json").json()["components"]["schemas"]["UserExport"]
    assert described["properties"].keys() == api.get(user("nobody", "/export")).json().keys()


def test_metric_labels_hold_nothing_that_a_client_chose(api):
    api.get(user("private-id"))
    api.get("/private-path")
    api.request("PRIVATE", "/status")
    text = api.get("/metrics").text
    assert "private" not in text.lower()
    assert re.search(r'requests_total\{method="GET",route="/users/\{id\}/recommendations",status="200"\} [1-9]', text)


def test_an_empty_installation_answers(fresh):
    answer = fresh.get(user("ana")).json()
    assert (answer["model_version"], answer["source"], answer["items"]) == (None, "trending", [])
    assert [fresh.get(path).json() for path in ("/models", "/retrains", "/activity", "/dead-letters")] == [[]] * 4
    assert fresh.get("/status").json()["problems"] == []


def test_rollback_pins_and_the_server_follows(fresh):
    first, second = train_twice(fresh.system)

    def serves(version):
        return fresh.system.eventually(lambda: fresh.get(user("u1")).json()["model_version"] == version)

    assert serves(second)
    assert fresh.get("/status").json()["model_version"] == second
    assert fresh.post("/rollback").json() == {"model_version": first, "pinned": True}
    assert fresh.get("/status").json()["model_version"] == first
    assert serves(first)
    assert [(model["version"], model["pinned"]) for model in fresh.get("/models").json()] == [(2, False), (1, True)]
    assert fresh.post("/rollback", json={"version": second}).json()["model_version"] == second
    assert [fresh.post("/unpin").json()["was_pinned"] for _ in range(2)] == [True, False]


def test_a_damaged_model_is_a_problem_and_cannot_be_rolled_back_to(system):
    first, second = train_twice(system)
    system.sql("UPDATE model_chunks SET data = 'x' WHERE version = %s", second)
    with served(system) as api:
        assert api.get(user("u1")).json()["model_version"] == first
        assert f"model {second} is damaged" in api.get("/status").text
        assert api.post(f"/rollback?version={second}").status_code == 409
        assert api.post("/rollback").is_success
        assert "damaged" not in api.get("/status").text


def test_a_retrain_is_queued_once_and_can_be_followed(fresh):
    response = fresh.post("/retrains")
    assert (response.status_code, response.json()["status"]) == (202, "queued")
    assert fresh.get(response.url.join(response.headers["Location"])).json() == response.json()
    assert fresh.post("/retrains").json() == response.json()
    assert fresh.post("/retrains?force=true").json()["force"]
    assert [job["force"] for job in fresh.get("/retrains").json()] == [True, False]


def test_a_workers_activity_dead_letters_and_an_erasure_show(fresh):
    system = fresh.system
    system.worker()
    system.monitor()
    system.send([click("ana", "i1"), b"not json"])
    system.await_lists({"ana": 1})
    [letter] = system.eventually(lambda: fresh.get("/dead-letters").json())
    assert (letter["reason"], letter["offset"]) == ("invalid JSON", system.dead_letters()[0]["offset"])
    system.eventually(lambda: any(sample["events_per_second"] for sample in fresh.get("/activity").json()))
    system.eventually(lambda: "streamrec_live_workers 1.0" in fresh.get("/metrics").text)
    assert fresh.get("/status").json()["users"] == 1
    assert fresh.delete("/users/ana").json()["events_erased"] == 1
    assert fresh.get("/status").json()["users"] == 0
    assert system.lists() == {"ana": None}
