"""Impressions and the report's counts, on real servers."""

import itertools
import json
import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from streamrec.broker.publisher import Publisher
from streamrec.errors import OutageError
from streamrec.services.admin.erase import erase
from streamrec.services.queries.user_outcomes import held_on
from streamrec.services.scheduler.outcome_counter import OutcomeCounter
from streamrec.services.worker.ingest import Ingest
from streamrec.services.writing import arrivals, impression_caps, impression_merge, rollup
from streamrec.services.writing.outcome_recorder import EXPIRED
from streamrec.store import activity, impressions, outcome_queue, totals
from tests.logs import alias, click, clicks, counts, item_ids
from tests.outcomes import DAY, FIGURES, HALF_HOUR, Reference, await_read, counted, impression, sums

SLOTS = {"again": {"allow_repeats": True, "push": True, "list_length": 5}, "asked": {}}
EXPERIMENTS = {"order": {"variants": {"control": {}, "holdout": {"ranker": "trending"}}}}
DEFAULT = ("default", None)


@pytest.fixture
def now():
    """In seconds. No test may run across midnight."""
    time.sleep(left + 1 if (left := DAY - time.time() % DAY) < 120 else 0)
    return int(time.time())


def dropped(system):
    with system.deployment.database.transaction() as tx:
        return activity.totals(tx)


def held(system, *users):
    with system.deployment.database.transaction() as tx:
        return held_on(tx, list(users))


def erase_user(system, user):
    return erase(system.deployment, Publisher(system.settings), user)


def random_visits(rng, senders, lists, now, numbers):
    """For each sender some impressions, and one event: a second could meet the list that the first had changed."""
    for user in senders:
        at = now - 3_600 - rng.choice([0, 0, 1, 2, 6, 20]) * DAY - rng.randrange(3_000)
        shown = [f"i{item}" for item in rng.sample(range(12), 4)]
        place = rng.choice([{}, {}, {"slot": "again"}, {"slot": "banner"}, {"variant": "holdout"}, {"variant": "old"}])
        view = f"view-{next(numbers)}"
        yield from (impression(user, item, timestamp=at, event_id=view, **place) for item in shown)
        item = rng.choice(item_ids(lists[user]) if lists.get(user) and rng.random() < 0.5 else shown)
        kind = rng.choice(["click", "click", "purchase", "purchase", "like", "dislike", "hide"])
        delay = rng.choice([-1, 0, 60, 60, HALF_HOUR, HALF_HOUR + 1, -50 * DAY, -200 * DAY, -300 * DAY])
        yield click(user, item, type=kind, value=rng.randint(1, 3), timestamp=at + delay, event_id=f"{next(numbers)}")


def test_counts_equal_a_plain_computation(make_system, monkeypatch, now):
    """With resends, imports, late impressions, logins and erasures, in many small steps."""
    monkeypatch.setattr(impressions, "_MOST_AT_ONCE", 2_000)
    monkeypatch.setattr(rollup, "_STEP_SIZE", 150)
    system, rng, numbers = make_system(slots=SLOTS, experiments=EXPERIMENTS), random.Random(1), itertools.count()
    prices = {f"i{item}": round(rng.uniform(0.1, 40), 2) for item in range(0, 90, 2)}
    system.load(history := clicks(1_500))
    system.load([{"item_id": item, "attributes": {"Price": price}} for item, price in prices.items()])
    system.train()
    system.worker()
    system.await_lists(counts(history))
    reference, sent, late = Reference(system.settings, prices), [], []

    def deliver(records, send=system.send):
        system.eventually(lambda: not system.sql("SELECT id FROM users WHERE stale"))
        lists = {"default": dict(system.lists()), "again": dict(system.lists("again"))}
        for record in records:
            reference.add(record, lists)
        if records:
            send(records)
        await_read(system)
        sent.extend(records)

    people = [[f"u{number}", f"device{number}"] for number in range(30, 50)]
    for step in range(8):
        records = list(random_visits(rng, [rng.choice(ids) for ids in people], system.lists(), now, numbers))
        deliver(late, system.load if step % 2 else system.send)
        late = [record for record in records if record["type"] == "impression" and rng.random() < 0.3]
        deliver([record for record in records if record not in late] + rng.sample(sent, min(len(sent), 40)))
        if step % 3:  # otherwise logins and erasures meet what still waits in the queue
            counted(system)
        deliver([alias(*ids, timestamp=now) for ids in rng.sample(people, 3)])
        if step in (3, 5):
            erase_user(system, gone := sent[-1]["user_id"])
            reference.erase(gone)
            people = [ids for ids in people if gone not in ids]
    reference.check(system)
    assert all(sum(row.get(name, 0) for row in sums(counted(system)).values()) > 15 for name in FIGURES)

    system.load(sent)
    reference.check(system, [None])


def test_impressions_stay_out_of_the_log_and_the_catalogue(system, now):
    system.worker()
    system.send([click("ana", "a"), click("bob", "b")])
    before = dict(system.await_lists({"ana": 1, "bob": 1}))
    system.send([impression(user, item, timestamp=now) for user in ("ana", "eve") for item in ("b", "banner")])
    assert sums(counted(system)) == {DEFAULT: {"users": 3, "events": 2, "positive": 2, "impressions": 4}}
    assert system.sql("SELECT count(*) FROM events UNION ALL SELECT count(*) FROM items") == [(2,), (2,)]
    assert system.sql("SELECT id FROM users ORDER BY id") == [("ana",), ("bob",)]
    assert system.lists() == before


def test_a_scheduler_counts_hits_with_no_impressions(system):
    system.load(history := clicks(300))
    system.train()
    system.worker()
    system.scheduler()
    listed = item_ids(system.await_lists(counts(history))["u1"])
    system.send([click("u1", listed[0]), click("u2", "elsewhere")])

    def shown():
        with system.deployment.database.transaction() as tx:
            return sums(totals.read(tx))

    system.eventually(lambda: shown() == {DEFAULT: {"users": 2, "events": 2, "positive": 2, "hits": 1}})


@pytest.mark.parametrize("order", list(itertools.permutations(range(3))))
def test_a_click_is_found_in_any_order_of_impression_event_and_login(system, now, order):
    records = [impression("phone", "a", timestamp=now - 60), click("ana", "a", timestamp=now), alias("ana", "phone")]
    for place in order:
        system.load([records[place]])
    assert sums(counted(system)) == {DEFAULT: {"users": 1, "impressions": 1, "clicks": 1}}
    assert held(system, "phone") == {"impressions": [], "report_counts": []}


def test_an_impression_that_device_and_account_both_have_counts_once(system, now):
    both = [impression(user, "a", timestamp=now, event_id="view") for user in ("ana", "phone")]
    system.load([*both, click("phone", "a", timestamp=now)])
    clicked = {"events": 1, "positive": 1, "clicks": 1}
    assert sums(counted(system)) == {DEFAULT: {"users": 2, "impressions": 2} | clicked}
    system.load([alias("ana", "phone")])
    assert sums(counted(system)) == {DEFAULT: {"users": 1, "impressions": 1} | clicked}


def test_a_skip_is_no_click(system, now):
    listens = [
        click("ana", item, type="listen", played_ms=ms, timestamp=now) for item, ms in [("a", 900), ("b", 90_000)]
    ]
    system.load([*listens, impression("ana", "a", timestamp=now), impression("ana", "b", timestamp=now)])
    assert {each["item_id"]: each["clicked"] for each in held(system, "ana")["impressions"]} == {"a": False, "b": True}


def test_imported_events_count_only_from_when_there_were_lists(system, now):
    system.load([click("ana", "a")])
    system.worker()
    system.await_lists({"ana": 1})
    system.load([click("ana", "b", timestamp=now - DAY), click("bob", "b", type="like", timestamp=now + 60)])
    assert [summary.by_type for summary in counted(system).period.values()] == [{"like": (1, 1)}]


def test_a_file_with_impressions_counts_its_events_from_their_first_day(make_system, now):
    system = make_system(experiments={"e": {"variants": {"a": {}, "b": {}}, "shares": {"a": 1, "b": 0}}})
    system.load([{"item_id": "tea", "attributes": {"price": 2.5}}])
    system.worker()
    system.eventually(lambda: "fingerprint" in str(system.sql("SELECT list_settings FROM state")))
    bought = [click("ana", "tea", type="purchase", value=2, timestamp=now - age * DAY) for age in (2, 3)]
    system.load([*bought, impression("ana", "tea", timestamp=now - 2 * DAY)])
    figures = {"users": 1, "events": 1, "positive": 1, "impressions": 1, "clicks": 1, "revenue": 5}
    assert sums(counted(system)) == {("default", "a"): figures}


def test_a_file_with_no_times_has_clicks(system):
    system.load([impression("ana", "a"), impression("ana", "b"), click("ana", "a")])
    assert sums(counted(system)) == {DEFAULT: {"users": 1, "events": 1, "positive": 1, "impressions": 2, "clicks": 1}}


def test_a_changed_experiment_starts_again_and_impressions_keep_their_variant(make_system, now):
    system = make_system(experiments={"e": {"variants": {"a": {}, "b": {}}, "shares": {"a": 1, "b": 0}}})
    system.worker()
    system.send([first := impression("ana", "x", timestamp=now)])
    counted(system)
    system.stop_threads()
    system.configure(experiments={"e": {"variants": {"a": {}, "b": {}}, "shares": {"a": 0, "b": 1}}})
    system.worker()
    system.send([first, impression("ana", "y", timestamp=now), click("ana", "x", timestamp=now)])
    (old, before), (new, after) = counted(system).whole.items()
    assert (old.variant, before.impressions.sum, before.clicks.sum, before.events.sum) == ("a", 1, 1, 0)
    assert (new.variant, after.impressions.sum, after.clicks.sum, after.events.sum) == ("b", 1, 0, 1)
    assert old.started < new.started


def test_a_crash_in_a_batch_or_in_a_roll_up_counts_nothing_twice(system, monkeypatch, now):
    def fail_once(owner, name):
        original = getattr(owner, name)

        def failing(*arguments):
            original(*arguments)
            monkeypatch.setattr(owner, name, original)
            failed.append(name)
            raise OutageError("just before the commit")

        monkeypatch.setattr(owner, name, failing)

    failed = []
    fail_once(Ingest, "_account_for")
    fail_once(impression_caps, "outdate_lists")
    system.send([impression("ana", "a", timestamp=now), click("ana", "a", timestamp=now)])
    system.worker()
    with pytest.raises(OutageError):
        counted(system)
    with ThreadPoolExecutor() as pool:
        list(pool.map(rollup.catch_up, [system.deployment] * 3))
    assert len(failed) == 2
    assert sums(counted(system)) == {DEFAULT: {"users": 1, "events": 1, "positive": 1, "impressions": 1, "clicks": 1}}


def test_impressions_expire_and_their_counts_stay(system, now):
    records = [impression("ana", f"{age} days", timestamp=now - age * DAY) for age in (31, 30, 8, 7, 0)]
    assert system.load(records) == {"impressions": 4, EXPIRED: 1}
    system.configure(report={"impression_days": 7})
    OutcomeCounter(system.deployment, threading.Event()).expire()
    assert [each["item_id"] for each in held(system, "ana")["impressions"]] == ["7 days", "0 days"]
    system.configure(report={"impression_days": 30})
    system.load(records)
    assert sums(counted(system)) == {DEFAULT: {"users": 1, "impressions": 4}}


def test_erasure_leaves_nothing_and_replays_bring_nothing_back(system, now):
    secret = "a-person-with-a-long-id"
    stored = [impression(secret, "a", timestamp=now - 5), impression("phone", "b", timestamp=now + 900)]
    waiting = [impression(secret, "c", timestamp=now + 900), click(secret, "a", timestamp=now), click("bob", "a")]
    untimed = [impression(secret, "d")]
    system.load([*stored, alias(secret, "phone")])
    system.load(untimed)
    system.worker()
    system.send(waiting)
    system.await_lists({secret: 1, "bob": 1})
    erase_user(system, secret)
    with system.deployment.database.transaction() as tx:
        assert [user for each in outcome_queue.oldest(tx, 100) for user in each.rows["user_id"]] == ["bob"]
    assert not system.sql("SELECT id FROM outcome_queue WHERE position(%s IN data) > 0", secret.encode())
    assert not system.sql("SELECT user_id FROM impressions UNION ALL SELECT user_id FROM user_counts")

    system.send(stored + waiting[:2])
    system.load(untimed)
    assert sums(counted(system)) == {DEFAULT: {"users": 1, "events": 1, "positive": 1}}
    assert dropped(system)[arrivals.OF_ERASED] == 4
    system.load([impression(secret, "a", timestamp=now + 600)])
    assert len(held(system, secret)["impressions"]) == 1
    assert erase_user(system, secret).existed


def test_erasure_may_empty_all_that_waits(system, now):
    system.worker()
    system.send([impression("ana", "a", timestamp=now), click("ana", "a", timestamp=now)])
    await_read(system)
    erase_user(system, "ana")
    assert counted(system) == (None, {}, {}, {}, 0)


def test_all_that_is_held_on_one_user(system, now):
    system.load([{"item_id": "a", "attributes": {"price": 2.5}}, {"item_id": "b", "attributes": {"price": "ask"}}])
    system.worker()
    purchases = [click("ana", item, type="purchase", value=2, timestamp=at) for item, at in [("a", now), ("b", 10**9)]]
    system.send([impression("ana", "a", slot="deals", variant="x", timestamp=now), *purchases, click("bob", "a")])
    counted(system)
    found, written = json.loads(json.dumps(held(system, "ana"))), time.strftime("%FT%T.000000Z", time.gmtime(now))
    names = {"slot": "deals", "experiment": None, "variant": "x"}
    assert found["impressions"] == [{"item_id": "a", **names, "timestamp": written, "clicked": True}]
    shown = {(row["day"], row["slot"], row["events"], row["clicks"], row["revenue"]) for row in found["report_counts"]}
    assert shown == {(None, "default", 1, 0, 0), (written[:10], "default", 1, 0, 5), (written[:10], "deals", 0, 1, 0)}


def test_limits_on_a_users_day_and_on_unknown_slots(system, monkeypatch, now):
    monkeypatch.setattr(impression_merge, "MOST_A_DAY", 3)
    monkeypatch.setattr(arrivals, "MOST_UNKNOWN_GROUPS", 2)
    system.load([impression(f"u{n}", "a", slot=f"s{n}", timestamp=now) for n in range(5)])
    for items in ("ab", "bcde"):
        system.load([impression("ana", item, timestamp=now - age * DAY) for item in items for age in (0, 1)])
    one = {"users": 1, "impressions": 1}
    assert sums(counted(system)) == {DEFAULT: {"users": 1, "impressions": 6}, ("s0", None): one, ("s1", None): one}
    assert dropped(system) == {arrivals.UNKNOWN_GROUP: 3, impression_merge.TOO_MANY: 4, impression_merge.REPEATED: 2}
