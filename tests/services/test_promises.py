"""Properties of vectors and factors, through the real log and rows."""

import itertools
import json

import numpy as np
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from streamrec.services.runtime.snapshot import SnapshotLoader
from tests.float64 import solve
from tests.logs import START, click, clicks

WEIGHTS = {"click": 1, "listen": 1, "like": 3, "purchase": 5, "dislike": -5}
few = settings(max_examples=15, suppress_health_check=[HealthCheck.function_scoped_fixture])
histories = st.lists(
    st.fixed_dictionaries(
        {
            "item_id": st.integers(0, 95).map("i{}".format),
            "type": st.sampled_from(list(WEIGHTS)),
            "timestamp": st.integers(START, START + 20),
            "value": st.sampled_from([0, 0.1, 1, 1, 2.5, 1e6]),
            "played_ms": st.sampled_from([2_000, 200_000]),
        }
    ),
    min_size=1,
    max_size=60,
)


def test_a_vector_depends_only_on_the_set_of_events(system):
    names = itertools.count()

    @few
    @given(histories, st.randoms(use_true_random=False))
    def holds(history, rng):
        events = [event | {"event_id": number} for number, event in enumerate(history)]
        tidy, messy = f"u{next(names)}", f"u{next(names)}"
        other = click("other", "i0")  # a file in which every value is 0 is refused
        system.load([other, *(event | {"user_id": tidy} for event in events)])
        shuffled = [event | {"user_id": messy} for event in events + rng.sample(events, len(events) // 2)]
        rng.shuffle(shuffled)
        cuts = sorted(rng.choices(range(len(shuffled)), k=3))
        for start, stop in itertools.pairwise([0, *cuts, len(shuffled)]):
            if start < stop:
                system.load([other, *shuffled[start:stop]])
        [(count, _)] = system.sql("SELECT DISTINCT event_count, history FROM users WHERE id IN (%s, %s)", tidy, messy)
        expected = {}
        for event in events:
            skip = event["type"] == "listen" and event["played_ms"] < 30_000
            strength, seen = expected.get(event["item_id"], (0, 0))
            gain = 0 if skip else round(1000 * WEIGHTS[event["type"]] * event["value"])
            expected[event["item_id"]] = strength + gain, max(seen, event["timestamp"] * 10**6)
        ids = dict(system.sql("SELECT key, id FROM items"))
        assert count == len(events)
        stored = system.histories()[tidy][["item", "strength", "last_seen"]].tolist()
        assert {ids[key]: (strength, seen) for key, strength, seen in stored} == expected

    holds()


def test_a_stored_factor_solves_least_squares(make_system):
    system = make_system(model={"factors": 32})
    system.load(clicks(2000, users=100))
    system.train()
    model, names = SnapshotLoader(system.deployment.database).current.model, itertools.count()
    system.worker()

    @few
    @given(histories)
    def holds(history):
        user = f"new{next(names)}"
        system.send(event | {"user_id": user, "event_id": number} for number, event in enumerate(history))
        query = "SELECT factor FROM users WHERE id = %s AND event_count > 0"
        system.eventually(
            lambda: system.sql("SELECT 1 FROM users WHERE id = %s AND event_count = %s", user, len(history))
        )
        [(factor,)] = system.sql(query, user)
        exact = solve(model, system.histories()[user])
        assert np.linalg.norm(np.frombuffer(factor, "<f4") - exact) <= 1e-3 * np.linalg.norm(exact)

    holds()


def test_no_mangled_record_stops_a_worker_or_holds_up_its_partition(system):
    rng = np.random.default_rng(0)
    fields = {"type": "listen", "timestamp": "2024-03-01T12:00:00Z", "value": 1.5, "played_ms": 184000, "event_id": "e"}
    original = np.frombuffer(json.dumps(click("fuzz", "item", **fields)).encode(), np.uint8)
    pieces = [
        b"\0",
        b"\xff",
        b"\\ud800",
        b"\\u0000",
        b'"',
        b"[" * 3000,
        b"9" * 400,
        b"e999",
        b"-",
        b"null",
        b"{}",
        b"\n",
    ]
    records = [None, b""]
    for _ in range(5000):
        start = rng.integers(len(original))
        insert = pieces[rng.integers(len(pieces))] if rng.random() < 0.6 else rng.bytes(rng.integers(3))
        records.append(original[:start].tobytes() + insert + original[start + rng.integers(6) :].tobytes())
    system.worker()
    for topic in (system.topics.items, system.topics.events):
        system.send(records, topic, partition=0)
    system.send([click("after", "i")], partition=0)
    system.eventually(lambda: system.sql("SELECT sum(next_offset) FROM offsets") == [(2 * len(records) + 1,)])
    assert system.lists()["after"]["event_count"] == 1
    assert len(records) < len(system.dead_letters()) < 2 * len(records)
    assert system.differences() == []
