"""What `status` counts and names."""

import json

from streamrec.broker.publisher import Publisher
from streamrec.services.admin.erase import erase
from streamrec.services.queries import status
from streamrec.services.queries.status import OTHERS, read_status
from streamrec.services.worker.causes import cause_of
from streamrec.store import activity, intake, schema
from tests.logs import START, click, clicks


def read_all(system, records, topic=None):
    system.send(records, topic)
    return system.eventually(lambda: (found := read_status(system.deployment)).lag == 0 and found)


def names(found):
    return [problem.name for problem in found.problem_details if problem.name != "NoScheduler"]


def test_every_cause_and_dropped_type_is_named_with_its_count(system):
    system.worker()
    bad = [
        *(click("u", "i", timestamp=f"day {n}") for n in range(40)),
        *(click("u", "i", value=-n) for n in range(1, 31)),
        *(b"x" * n for n in range(1, 16)),
        *[{"user_id": "u"}] * 10,
        *[b"[]"] * 5,
    ]
    assert names(read_all(system, bad)) == ["DeadLetters"]
    unweighted = [
        *[click("u", "i", type="Scroll")] * 3,
        click("u", "i", type="hover"),
        {"user_id": "u", "type": "login"},
    ]
    read_all(system, unweighted)
    system.load([click("u", "i"), *unweighted])
    found = read_status(system.deployment)
    assert found.dead_letter_causes == {
        "timestamp is not a date and time": 40,
        "value is not between 0 and 1,000,000": 30,
        "invalid JSON": 15,
        "item_id is missing": 10,
        "the record is not a JSON object": 5,
    }
    assert found.dropped_types == {"scroll": 6, "hover": 2, "login": 2}
    printed = system.cli("status").stdout
    assert all(text in printed for text in ("5: the record is not a JSON object", "2: login", "100 of the latest 105"))


def test_a_first_stream_of_which_nothing_counts_is_a_problem(system):
    system.worker()
    assert names(read_all(system, [click("u", "i", type="pageview")] * 3)) == ["NothingUsable"]
    assert names(read_all(system, [click("u", "i")])) == []


def test_a_field_that_looks_like_one_that_is_read_is_named(system):
    system.worker()
    read_all(system, [click("u", f"i{n}", action="purchase") for n in range(20)])
    found = read_all(system, [{"item_id": "i1", "in_stock": False}], system.topics.items)
    on_events, on_items = (each.message for each in found.problem_details if each.name == "FieldNotRead")
    assert on_events.startswith(f'on {system.topics.events}, records have no type, but "action" looks like it')
    assert on_items.startswith(f'on {system.topics.items}, records have no available, but "in_stock" looks like it')


def test_stored_names_are_bounded_and_keep_the_frequent_and_the_new(system):
    batches = [{"usual": 1000}, *({f"{n}-{m}-{'x' * 300}": 2 for m in range(500)} for n in range(5)), {"new": 1}]
    for batch in batches:
        with system.deployment.database.transaction() as tx:
            intake.count_causes(tx, "test", "type", batch)
            activity.count(tx, "test", {"type without a weight": sum(batch.values())})
    [(rows, longest)] = system.sql("SELECT count(*), max(length(name)) FROM causes")
    assert (rows <= 100, longest) == (True, 80)
    types = read_status(system.deployment).dropped_types
    assert (types["usual"], types["new"], list(types)[-1], sum(types.values())) == (1000, 1, OTHERS, 6001)


def test_no_table_holds_anything_of_an_erased_users_bad_records(system):
    user, secret = "ana@example.org", 'home" is "Elm St'
    system.worker()
    records = [
        click(user, "i", timestamp=START),
        *(
            click(user, "i", **{field: text})
            for field in ("timestamp", "value", "played_ms")
            for text in (user, secret)
        ),
        click(user, "i", type=f"mail to {user}"),
        json.dumps(click(user, "i")).encode()[:-1],
    ]
    assert read_all(system, records).dead_letters == 7
    erase(system.deployment, Publisher(system.settings), user)
    stored = str([system.sql(f"SELECT whole::text FROM {table} whole") for table in schema.metadata.tables])
    assert "is not a number" in stored
    assert not any(part in stored for part in ("ana", "example", "home", "Elm"))


def test_a_cause_is_the_same_for_every_element_of_a_list():
    assert cause_of('element 12: value "x" is not a number (and 1,200 more bad elements)') == "value is not a number"


def test_with_many_users_stale_lists_are_estimated_from_a_fixed_number(system, monkeypatch):
    system.load(clicks(1))
    system.sql("DELETE FROM users")
    system.sql(
        """INSERT INTO users (id, stale, bot, weights_version)
        SELECT n, n > 3000, n %% 1000 = 0, (SELECT weights_version FROM state) FROM generate_series(1, %s) n""",
        4000,
    )
    exact = read_status(system.deployment)
    assert (exact.users, exact.bots, exact.stale_lists, exact.stale_lists_estimated) == (4000, 4, 1000, False)
    read, staleness = [], status.staleness
    monkeypatch.setattr(status, "_MOST_COUNTED", 500)
    monkeypatch.setattr(status, "_PAGE_USERS", 10)
    monkeypatch.setattr(status, "staleness", lambda rows, *rest: read.append(len(rows)) or staleness(rows, *rest))
    sampled = read_status(system.deployment)
    assert (sampled.users, sampled.bots, sampled.stale_lists_estimated, sum(read)) == (4000, 4, True, 500)
    assert abs(sampled.stale_lists - 1000) <= 40
