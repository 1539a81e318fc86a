"""`export user`, and its route."""

import json

from streamrec.broker.publisher import Publisher
from streamrec.services.admin.erase import erase
from streamrec.services.admin.export.user import export_user
from streamrec.store import export
from tests.logs import START, click, clicks, counts
from tests.web.serving import TOKEN, served, user

ANA = "ana/é"
OTHERS = clicks(300)
OWN = [
    click(ANA, "i2", type="purchase", value=2, timestamp="2023-11-15T10:00:02Z"),
    click("phone", "i1", timestamp="2023-11-15T10:00:01Z"),
    click(ANA, "i3", type="listen", played_ms=900, timestamp="2023-11-15T10:00:03Z"),
]
LOGIN = {"type": "alias", "user_id": ANA, "previous_id": "phone", "timestamp": "2023-11-15T10:00:04Z"}


def held(system, user_id):
    with export_user(system.deployment, user_id) as document:
        return json.load(document)


def test_it_holds_all_that_is_kept_on_the_account_and_nothing_on_others(make_system, monkeypatch):
    monkeypatch.setattr(export, "_ROWS_AT_ONCE", 2)
    system = make_system(slots={"again": {"allow_repeats": "only", "push": True}}, ranking={"republish_per_second": 0})
    system.load([*OTHERS, *OWN, LOGIN])
    assert held(system, ANA)["lists"] == []
    version = system.train()
    system.worker()
    published = [system.await_lists(counts(OTHERS) | {ANA: 3}, version, slot=slot)[ANA] for slot in (None, "again")]
    system.send([click(who, item, type="impression") for who, item in [(ANA, "i7"), ("phone", "i8"), ("u1", "i9")]])
    system.eventually(lambda: len(held(system, ANA)["impressions"]) == 2 and held(system, "u1")["impressions"])

    found = held(system, "phone")
    assert (found["user_id"], found["event_count"], found["bot"], found["erasures"]) == (ANA, 3, False, [])
    assert [(e["user_id"], e["item_id"], e["type"], e["value"], e["streamrec_skipped"]) for e in found["events"]] == [
        (ANA, "i1", "click", 1, False),
        (ANA, "i2", "purchase", 2, False),
        (ANA, "i3", "listen", 1, True),
    ]
    assert found["events"][0]["timestamp"] == "2023-11-15T10:00:01.000000Z"
    assert [alias | {"type": "alias"} for alias in found["aliases"]] == [LOGIN]
    assert found["lists"] == published
    assert [(past["item_id"], past["strength"]) for past in found["history"]] == [("i3", 0), ("i2", 10), ("i1", 1)]
    assert len(found["factor"]) == 8 and any(found["factor"])
    assert {shown["item_id"] for shown in found["impressions"]} == {"i7", "i8"}
    assert sum(row["impressions"] for row in found["report_counts"]) == 2
    assert system.cli_json("export", "user", ANA) == found

    erase(system.deployment, Publisher(system.settings), "phone")
    after = held(system, ANA)
    assert {name for name, value in after.items() if value} == {"user_id", "erasures"}


def test_the_route_needs_the_operators_token_and_answers_for_a_stranger(make_system):
    system = make_system(http={"app_token": "for apps"})
    system.load([*OWN, LOGIN, click("a/recommendations", "i1", timestamp=START)])
    with served(system, TOKEN) as api:
        for path in user(ANA, "/export"), "/users/a/recommendations/export":
            assert api.get(path).status_code == 401
            assert api.get(path, headers={"Authorization": "Bearer for apps"}).status_code == 403
        api.auth = "operator", TOKEN
        answer = api.get(user(ANA, "/export"))
        assert answer.headers["content-type"] == "application/json" and len(answer.json()["events"]) == 3
        assert answer.json() == api.get(user("phone", "/export")).json() == held(system, ANA)
        stranger = api.get(user("nobody", "/export")).json()
        assert stranger.keys() == answer.json().keys() and [value for value in stranger.values() if value] == ["nobody"]
        assert "a user id is" in api.get(user("x" * 257, "/export")).json()["error"]
