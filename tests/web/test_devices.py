from tests.logs import alias, click
from tests.web.serving import served, user


def test_a_posted_alias_makes_the_device_stand_for_its_account(system):
    system.load([click("phone", "a"), click("ana", "b"), click("ben", "c")])
    system.worker()
    with served(system) as api:
        assert api.post("/events", json=alias("ana", "phone")).status_code == 202
        published = system.await_lists({"ana": 2, "ben": 1})["ana"]
        for answer in api.get(user("phone")), api.post("/recommendations", json={"user_id": "phone"}):
            assert {"user_id": "ana", "event_count": 2}.items() <= answer.json().items()
            assert answer.json()["revision"] >= published["revision"]
        assert {item["item_id"] for item in api.get(user("phone", "/history")).json()["items"]} == {"a", "b"}
        system.load([alias("new", "tablet")])
        assert api.get(user("tablet")).json()["user_id"] == "new"
        assert api.delete(user("phone", "")).json() == {"user_id": "phone", "events_erased": 2, "existed": True}
        assert api.get(user("ana")).json()["event_count"] == 0
    assert system.await_lists({"ben": 1})["phone"] is None
