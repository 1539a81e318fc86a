"""The report's counts, worked out plainly from the records sent, and a check of the stored totals against them."""

import time
from collections import Counter, defaultdict

import pytest

from streamrec.services.writing import rollup
from streamrec.store import totals

DAY, HALF_HOUR = 86_400, 1_800
FIGURES = ("events", "positive", "hits", "impressions", "clicks", "revenue")


def impression(user, item, **fields):
    return {"type": "impression", "user_id": user, "item_id": item} | fields


def await_read(system):
    """Wait until workers have committed all that was sent."""
    ends = system.deployment.cluster.end_offsets
    topic = system.deployment.cluster.require(system.topics.events)[system.topics.events]
    sent, read = (
        sum(ends(topic.partitions).values()),
        "SELECT coalesce(sum(next_offset), 0) FROM offsets WHERE topic = %s",
    )
    system.eventually(lambda: system.sql(read, system.topics.events) == [(sent,)])


def counted(system, days=None):
    """The totals, once all that was sent has been read and counted."""
    await_read(system)
    rollup.catch_up(system.deployment)
    with system.deployment.database.transaction() as tx:
        return totals.read(tx, days)


def sums(found):
    """By slot and variant, the users and the sums that are not 0."""
    return {
        (group.slot, group.variant): {"users": summary.users}
        | {name: total for name in FIGURES if (total := getattr(summary, name).sum)}
        for group, summary in found.period.items()
    }


class Reference:
    """Is told each record as it arrives. Every record has an `event_id`, and a `timestamp` in seconds."""

    def __init__(self, settings, prices):
        self._settings, self._prices = settings, prices
        self._experiments = {slot.name: settings.experiment(slot.name) for slot in settings.all_slots}
        self._accounts, self._erased = {}, set()
        self._events, self._impressions = [], []

    def account(self, user):
        return self._accounts.get(user, user)

    def erase(self, account):
        self._erased.add(account)

    def add(self, record, lists):
        """`lists` has, by pushed slot, each user's last record on its topic."""
        if record["type"] == "alias":
            self._accounts[record["previous_id"]] = record["user_id"]
            return
        user = self.account(record["user_id"])
        variants = {slot: each and each.variants[each.assign([user])[0]] for slot, each in self._experiments.items()}
        if record["type"] == "impression":
            slot = record.get("slot", "default")
            self._impressions.append(record | {"slot": slot, "variant": record.get("variant") or variants.get(slot)})
        else:
            pushed = {slot: (last.get(user) or {"items": []})["items"] for slot, last in lists.items()}
            listed = {slot for slot, items in pushed.items() if record["item_id"] in [i["item_id"] for i in items]}
            self._events.append(record | {"variants": variants, "listed": listed})

    def counts(self):
        """By slot and variant, user and day."""
        found, liked = defaultdict(lambda: defaultdict(lambda: defaultdict(Counter))), defaultdict(list)
        for user, event in self._distinct(self._events):
            kind, value = event["type"], event.get("value", 1)
            positive = self._settings.events.weights[kind] * value > 0
            liked[user, event["item_id"]] += [event["timestamp"]] * positive
            revenue = value * self._prices.get(event["item_id"], 0) * (kind == "purchase")
            for slot, variant in event["variants"].items():
                figures = {"events": 1, "positive": positive, "hits": positive and slot in event["listed"]}
                found[slot, variant][user][event["timestamp"] // DAY].update(figures | {"revenue": revenue, kind: 1})
        for user, shown in self._distinct(self._impressions):
            clicked = any(0 <= at - shown["timestamp"] <= HALF_HOUR for at in liked[user, shown["item_id"]])
            day = found[shown["slot"], shown["variant"]][user][shown["timestamp"] // DAY]
            day.update(impressions=1, clicks=clicked)
        return found

    def _distinct(self, records):
        firsts = {}
        for record in records:
            if (user := self.account(record["user_id"])) not in self._erased:
                firsts.setdefault((user, record["event_id"], record["item_id"], record.get("slot")), (user, record))
        return firsts.values()

    def check(self, system, periods=(None, 1, 2, 7, 40)):
        counts, today = self.counts(), int(time.time()) // DAY
        for days in periods:
            found, first = counted(system, days), today - days + 1 if days else 0
            expected = {group: users for group in counts if (users := _per_user(counts[group], first))}
            assert {(group.slot, group.variant) for group in found.period} == expected.keys()
            for group, summary in found.period.items():
                self._check_summary(summary, expected[group.slot, group.variant])
                _check_days(found.daily[group], counts[group.slot, group.variant], max(first, today - 91))

    def _check_summary(self, summary, users):
        def moments(name):
            return sum(user[name] for user in users), sum(user[name] ** 2 for user in users)

        assert summary.users == len(users)
        for name in FIGURES:
            assert getattr(summary, name) == pytest.approx(moments(name), rel=1e-9, abs=1e-6), name
        assert summary.by_type == {kind: moments(kind) for kind in self._settings.events.weights if any(moments(kind))}
        assert summary.hits_by_positive == sum(user["hits"] * user["positive"] for user in users)
        assert summary.clicks_by_impressions == sum(user["clicks"] * user["impressions"] for user in users)


def _total(counters):
    total = Counter()
    for each in counters:
        total.update(each)
    return total


def _per_user(users, first):
    return [_total(own) for days in users.values() if (own := [days[day] for day in days if day >= first])]


def _check_days(found, users, first):
    days = sorted({day for own in users.values() for day in own if day >= first})
    assert [each.day for each in found] == list(map(totals.date_of, days))
    for each, day in zip(found, days, strict=True):
        active = [own[day] for own in users.values() if day in own]
        total = _total(active)
        assert each.users == len(active)
        assert [getattr(each, name) for name in FIGURES] == pytest.approx([+total[name] for name in FIGURES], abs=1e-6)
        assert each.by_type == {kind: count for kind, count in total.items() if kind not in FIGURES}
