"""What a drill sends: events, aliases and items, each also told to the reference."""

import json
import time

from confluent_kafka import TopicPartition

from tests.faults.reference import ITEMS, WEIGHTS, Reference, genre_of
from tests.logs import START, alias

LIFE_SECONDS = 10  # the most that an event which is to expire has left when it is sent
PARTITIONS = 3
_KINDS = [kind for kind, times in zip(WEIGHTS, [20, 2, 1, 1], strict=True) for _ in range(times)]
_PROBES = [f"probe{number}" for number in range(18)]  # enough for every partition, in and out


class Traffic:
    """For one thread only."""

    def __init__(self, system, rng, users):
        self.system, self.rng, self.users = system, rng, users
        patient = {"message.timeout.ms": 0, "queue.buffering.max.messages": 0, "reconnect.backoff.max.ms": 500}
        self.refused = []
        reports = {"delivery.report.only.error": True, "on_delivery": lambda error, _: self.refused.append(error)}
        self.producer = system.producer(**patient | reports)
        self.topics = [system.topics.events, system.settings.sources["second"].topic]
        self.reference, self.recent, self.sent, self.last_expiry = Reference(START * 10**6), [], 0, 0
        self.lists = system.consumer(system.topics.recommendations, **{"reconnect.backoff.max.ms": 500})
        for number in range(ITEMS):
            self.send_item({"item_id": f"i{number}", "attributes": {"genre": genre_of(f"i{number}")}})

    def close(self):
        self.lists.close()

    def some_user(self):
        """Squaring makes a few users busy enough to be in every batch of every worker."""
        return f"u{int(self.users * self.rng.random() ** 2)}"

    def some_item(self):
        return f"i{int(ITEMS * self.rng.random() ** 2)}"

    def send_new(self, count):
        """In visits of a few events each."""
        rng, end = self.rng, self.sent + count
        while self.sent < end:
            user = self.some_user()
            sender = f"{user}-device{rng.randrange(3)}" if rng.random() < 0.3 else user
            for _ in range(rng.randint(1, 12)):
                self.send_one(sender, self.some_item())
            if rng.random() < 0.1:
                self.send_expiring(rng.choice([sender, f"{user}-visitor"]), rng.uniform(-1, LIFE_SECONDS))
            if sender != user and rng.random() < 0.1:
                self.log_in(user, sender)
        self.producer.poll(0)

    def log_in(self, user, device):
        self.produce_and_keep(alias(user, device))
        self.reference.alias(device, user)

    def send_expiring(self, user, seconds):
        """An event that passes the retention this soon: on its way, or once it is in the log."""
        self.last_expiry = max(self.last_expiry, expiry := time.time() + seconds)
        at = round((expiry - self.system.settings.events.retention_days * 86_400) * 10**6)
        self.send_one(user, self.some_item(), at)

    def new_event(self, user, item, at=None, after_erasure=False):
        kind, at = self.rng.choice(_KINDS), at or (START + self.sent // 20) * 10**6
        self.sent += 1
        self.reference.event(user, item, kind, at, after_erasure)
        return {"user_id": user, "item_id": item, "type": kind, "timestamp": at, "event_id": self.sent}

    def send_one(self, user, item, at=None, after_erasure=False):
        self.produce_and_keep(event := self.new_event(user, item, at, after_erasure))
        if (account := self.reference.accounts.get(user)) and self.rng.random() < 0.1:
            self.produce_and_keep(event | {"user_id": account})

    def send_item(self, record):
        self.producer.produce(self.system.topics.items, json.dumps(record), record["item_id"])

    def produce_and_keep(self, record):
        self.produce(record["user_id"], value := json.dumps(record))
        if self.rng.random() < 0.05:
            self.recent.append((record["user_id"], value))

    def produce(self, user, value):
        """On either topic, and now and then with no key."""
        self.producer.produce(self.rng.choice(self.topics), value, user if self.rng.random() < 0.9 else None)

    def earlier_records(self, most):
        return self.rng.sample(self.recent, min(len(self.recent), most))

    def skip_lists(self):
        """Spare the next probe the lists published so far."""
        ends = {p.partition: self.lists.get_watermark_offsets(p, timeout=5)[1] for p in self.lists.assignment()}
        self.lists.assign([TopicPartition(self.system.topics.recommendations, *end) for end in ends.items()])

    def probe(self):
        """Send events on every partition. Returns a function that says whether lists with them all are on the topic."""
        for number, user in enumerate(_PROBES):
            event = json.dumps(self.new_event(user, f"i{number}"))
            self.producer.produce(self.topics[number % 2], event, user, partition=number % PARTITIONS)
        awaited = {user.encode(): self.reference.counts[user] for user in _PROBES}

        def answered():
            while records := self.lists.consume(10_000, 0):
                for record in records:
                    if record.key() in awaited and json.loads(record.value())["event_count"] >= awaited[record.key()]:
                        del awaited[record.key()]
            return not awaited

        return answered
