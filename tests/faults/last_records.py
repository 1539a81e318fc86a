"""Judging each user's last record on a slot's topic, once a drill is over."""

import json
from collections import Counter
from contextlib import closing, suppress


class LastRecords:
    def __init__(self, system, reference, slot):
        self.system, self.reference, self.slot = system, reference, slot
        self.last, self.highest = {}, Counter()

    def judge(self, until):
        """Returns the users whose last record is stale, and those whose list breaks a rule."""
        with closing(self.system.consumer(self.system.topics.of_slot(self.slot))) as consumer:
            found = []

            # A timed republish between reading the topic and the rows looks stale, but not for the same user twice.
            def is_right():
                self.read(consumer)
                found.append((self.stale(), self.breaking_rules()))
                return len(found) > 1 and not any(self.lasting(found))

            self.read(consumer)
            with suppress(TimeoutError):
                until(is_right, 90)
            return self.lasting(found)

    @staticmethod
    def lasting(found):
        (stale_before, _), (stale, broken) = found[-2:]
        return stale & stale_before, broken

    def read(self, consumer):
        last, highest = self.last, self.highest
        for record in self.system.drain(consumer):
            user, headers = record.key().decode(), record.headers()
            last[user], highest[user] = (record.value(), headers), max(highest[user], int(headers[0][1]))

    def list_of(self, user):
        return json.loads(self.last.get(user, [None])[0] or "{}")

    def reason(self, user):
        return dict(self.last[user][1]).get("reason") if user in self.last else None

    def stale(self):
        """Users whose last record is not their stored list from the active model, with the highest revision."""
        reference = self.reference
        [(active,)] = self.system.sql("SELECT active_version FROM state")
        revisions = dict(self.system.sql("SELECT id, revision FROM users"))
        wrong = {user for user, (value, _) in self.last.items() if value and user not in reference.counts}
        wrong |= {device for device in reference.accounts if self.reason(device) != b"merged"}
        wrong |= {user for user in reference.left_with_nothing() & self.last.keys() if self.reason(user) != b"expired"}
        for user, count in reference.counts.items():
            expected = {"event_count": count, "model_version": active, "revision": self.highest[user]}
            if not expected.items() <= self.list_of(user).items() or revisions.get(user) != self.highest[user]:
                wrong.add(user)
        return wrong

    def breaking_rules(self):
        rules, repeats = self.system.given("ranking"), self.slot == "again"
        lists = {user: [item["item_id"] for item in self.list_of(user).get("items", ())] for user in self.last}
        return {
            user
            for user in self.reference.counts.keys() & lists.keys()
            if not self.reference.keeps_rules(user, lists[user], rules, repeats)
        }
