"""A seeded fault drill on real processes and servers, judged against a reference computed from the records sent."""

import argparse
import json
import random
import shutil
import signal
import tempfile
import threading
import time
from collections import Counter
from contextlib import ExitStack, closing, suppress
from pathlib import Path

import psutil
import psycopg

from streamrec.broker.publisher import Publisher
from streamrec.errors import NotFoundError, OutageError
from streamrec.local.servers import local_servers
from streamrec.services.admin import versions
from streamrec.services.admin.erase import erase
from streamrec.services.scheduler.retention import Retention
from tests.faults.proxy import CommitLosingProxy
from tests.faults.reference import WEIGHTS, Reference
from tests.logs import START, alias
from tests.system import System

FREEZE_SECONDS = 9  # past the session timeout, and past the age at which a transaction is ended
LIFE_SECONDS = 10  # the most that an event which is to expire has left when it is sent
UNTUNED = {"recency_half_life": 4, "recency_floor": 0.1, "trend_half_life_seconds": 600, "slow_half_life_seconds": 9600}
FAULTS = {
    "kill_worker": 8,
    "freeze_worker": 3,
    "add_worker": 2,
    "remove_worker": 2,
    "kill_scheduler": 3,
    "kill_trainer": 1,
    "restart_kafka": 1,
    "restart_postgres": 2,
    "lose_commit": 4,
    "resend": 3,
    "swap": 1,
    "roll_back": 1,
    "erase_user": 3,
    "share_devices": 1,
    "trim_log": 2,
}


class Drill:
    def __init__(self, servers, system, proxy, seed, users):
        self.servers, self.system, self.proxy, self.users = servers, system, proxy, users
        self.rng = random.Random(seed)
        self.producer = system.producer(**{"message.timeout.ms": 0, "queue.buffering.max.messages": 0})
        self.topics = [system.topics.events, system.settings.sources["second"].topic]
        self.reference, self.recent, self.sent = Reference(START * 10**6), [], 0
        self.last_expiry = 0
        self.workers, self.thawing = [self.start_worker(), self.start_worker()], []
        self.scheduler = system.spawn("scheduler")

    def start_worker(self):
        return self.system.spawn("worker", STREAMREC_DATABASE_URL=self.proxy.url)

    def send_new(self, count):
        rng = self.rng
        for _ in range(count):
            # Squaring makes a few users busy enough to be in every batch of every worker.
            user, item = f"u{int(self.users * rng.random() ** 2)}", f"i{int(2000 * rng.random() ** 2)}"
            sender = f"{user}-device{rng.randrange(3)}" if rng.random() < 0.3 else user
            self.send_one(sender, item, (START + self.sent // 20) * 10**6)
            if rng.random() < 0.02:
                self.send_expiring(rng.choice([sender, f"{user}-visitor"]), item, rng.uniform(-1, LIFE_SECONDS))
            if sender != user and rng.random() < 0.03:
                self.produce_and_keep(alias(user, sender))
                self.reference.alias(sender, user)

    def send_expiring(self, user, item, seconds):
        """An event that passes the retention this soon: on its way, or once it is in the log."""
        self.last_expiry = max(self.last_expiry, expiry := time.time() + seconds)
        self.send_one(user, item, round((expiry - self.system.settings.events.retention_days * 86_400) * 10**6))

    def send_one(self, user, item, at, after_erasure=False):
        kind = self.rng.choices(list(WEIGHTS), [20, 2, 1, 1])[0]
        event = {"user_id": user, "item_id": item, "type": kind, "timestamp": at, "event_id": self.sent}
        self.sent += 1
        self.produce_and_keep(event)
        self.reference.event(user, item, kind, at, after_erasure)
        if (account := self.reference.accounts.get(user)) and self.rng.random() < 0.1:
            self.produce_and_keep(event | {"user_id": account})

    def produce_and_keep(self, record):
        self.produce(record["user_id"], value := json.dumps(record))
        if self.rng.random() < 0.05:
            self.recent.append((record["user_id"], value))

    def produce(self, user, value):
        """On either topic, and now and then with no key."""
        self.producer.produce(self.rng.choice(self.topics), value, user if self.rng.random() < 0.9 else None)

    def logged(self):
        with suppress(psycopg.OperationalError):
            return self.system.sql(
                "SELECT coalesce(sum(next_offset), 0) FROM offsets WHERE topic = ANY(%s)", self.topics
            )

    def await_work(self):
        """So that a fault finds a batch under way."""
        before = self.logged()
        self.system.eventually(lambda: self.supervise() or self.logged() != before or self.caught_up(), 300)
        time.sleep(self.rng.random() / 10)

    def caught_up(self):
        self.producer.poll(0)
        with suppress(OutageError):
            cluster = self.system.deployment.cluster
            ends = cluster.end_offsets(p for topic in cluster.describe(self.topics).values() for p in topic.partitions)
            return not len(self.producer) and self.logged() == [(sum(ends.values()),)]

    def supervise(self):
        """A process started during an outage says so and exits. Start it again, as an orchestrator would."""
        self.workers = [worker if worker.poll() is None else self.start_worker() for worker in self.workers]
        if self.scheduler.poll() is not None:
            self.scheduler = self.system.spawn("scheduler")

    def persist(self, action):
        def succeeds():
            with suppress(OutageError):
                return [action()]

        return self.system.eventually(succeeds, 300)[0]

    def some_worker(self):
        """One that has started, and is not frozen."""

        def candidates():
            self.supervise()
            frozen = [worker for worker, timer in self.thawing if timer.is_alive()]
            return [w for w in self.workers if w not in frozen and "worker_started" in w.log.read_text()]

        return self.rng.choice(self.system.eventually(candidates, 300))

    def kill_worker(self):
        self.some_worker().kill()

    def freeze_worker(self):
        worker = self.some_worker()
        worker.send_signal(signal.SIGSTOP)
        self.thawing.append((worker, timer := threading.Timer(FREEZE_SECONDS, worker.send_signal, [signal.SIGCONT])))
        timer.start()

    def add_worker(self):
        if len(self.workers) == 3:
            self.remove_worker()
        self.workers.append(self.start_worker())

    def remove_worker(self):
        if len(self.workers) == 1:
            self.add_worker()
        worker = self.some_worker()
        self.workers.remove(worker)
        worker.terminate()

    def kill_scheduler(self):
        self.system.eventually(lambda: self.supervise() or "leading" in self.scheduler.log.read_text(), 300)
        self.scheduler.kill()

    def kill_trainer(self):
        def killed():
            self.supervise()
            with suppress(psutil.Error):
                for child in psutil.Process(self.scheduler.pid).children():
                    if "spawn_main" in " ".join(child.cmdline()):
                        time.sleep(self.rng.random() * 2)
                        child.kill()
                        return True
            if not self.system.sql("SELECT 1 FROM retrains WHERE finished_at IS NULL"):
                self.persist(lambda: versions.request_retrain(self.system.deployment))

        self.system.eventually(killed, 300)

    def restart_kafka(self):
        self.restart(self.servers.kafka)

    def restart_postgres(self):
        self.restart(self.servers.postgres)

    def restart(self, server):
        self.rng.choice([server.kill, server.kill, server.stop])()
        server.start()

    def lose_commit(self):
        lost = self.proxy.lost
        self.proxy.lose_next_commit()
        self.system.eventually(lambda: self.supervise() or self.send_new(10) or self.proxy.lost > lost, 300)

    def resend(self):
        for user, value in self.rng.sample(self.recent, min(len(self.recent), 1000)):
            self.produce(user, value)

    def swap(self):
        self.persist(lambda: versions.unpin(self.system.deployment))
        job = self.persist(lambda: versions.request_retrain(self.system.deployment, force=True))

        def ended():
            self.supervise()
            self.send_new(10)
            return self.system.sql("SELECT status FROM retrains WHERE id = %s AND finished_at IS NOT NULL", job.id)

        if self.system.eventually(ended, 900) != [("live",)]:
            self.swap()

    def roll_back(self):
        try:
            self.persist(lambda: versions.rollback(self.system.deployment))
        except NotFoundError:
            self.swap()
            self.roll_back()

    def stored_links(self):
        with suppress(psycopg.OperationalError):
            return dict(self.system.sql("SELECT previous_id, user_id FROM aliases"))
        return {}

    def share_devices(self):
        """Aliases that would join two accounts. They conflict with stored ones, so that which wins is known."""
        stored = self.system.eventually(lambda: self.supervise() or self.stored_links(), 300)
        for device, account in self.rng.choices(sorted(stored.items()), k=100):
            other = f"u{self.rng.randrange(self.users)}"
            self.produce_and_keep(self.rng.choice([alias(other, device), alias(other, account), alias(device, other)]))

    def erase_user(self):
        user = f"u{self.rng.randrange(self.users // 4)}"
        devices = self.reference.devices_of(user)
        # A device whose alias is still on its way would rightly be spared.
        self.system.eventually(lambda: self.supervise() or self.stored_links().keys() >= set(devices), 300)
        named = self.rng.choice([user, *devices])
        self.persist(lambda: erase(self.system.deployment, Publisher(self.system.settings), named))
        self.reference.erase(user)
        if self.rng.random() < 0.5:  # they come back
            self.send_one(user, "i0", time.time_ns() // 1000, after_erasure=True)

    def trim_log(self):
        """Beside the scheduler's own passes, which come at each start and retrain."""
        self.persist(Retention(self.system.deployment).expire)

    def heal(self):
        for _, timer in self.thawing:
            timer.join()
        self.system.eventually(lambda: self.supervise() or self.caught_up(), 900)
        time.sleep(max(0, self.last_expiry - time.time()))
        self.trim_log()

    def stale_last_records(self, slot):
        """Users whose last record is not their stored list from the active model, with the highest revision."""
        last, highest, reasons, consumer = {}, Counter(), {}, self.system.consumer(self.system.topics.of_slot(slot))

        def stale():
            self.supervise()
            for record in self.system.drain(consumer):
                user, revision = record.key().decode(), int(record.headers()[0][1])
                last[user], highest[user] = record.value(), max(highest[user], revision)
                reasons[user] = dict(record.headers()).get("reason")
            [(active,)] = self.system.sql("SELECT active_version FROM state")
            revisions = dict(self.system.sql("SELECT id, revision FROM users"))
            wrong = {user for user, value in last.items() if value and user not in self.reference.counts}
            wrong |= {device for device in self.reference.accounts if reasons.get(device) != b"merged"}
            wrong |= {user for user in self.reference.left_with_nothing() & last.keys() if reasons[user] != b"expired"}
            for user, count in self.reference.counts.items():
                found = json.loads(last.get(user) or "{}")
                expected = {"event_count": count, "model_version": active, "revision": highest[user]}
                had = {item["item_id"] in self.reference.vectors[user] for item in found.get("items", ())}
                if (
                    had - {slot == "again"}
                    or not expected.items() <= found.items()
                    or revisions.get(user) != highest[user]
                ):
                    wrong.add(user)
            return wrong

        # A timed republish between reading the topic and the rows looks stale for a moment, so any look may be retried.
        with closing(consumer):
            with suppress(AssertionError):
                self.system.eventually(lambda: not stale() and not stale(), 120)
                return 0
            return len(stale()) or 1


def run(folder, seed, faults, events, report=lambda line: None):
    """Returns the faults injected by kind, the number of distinct events sent, and counts of what went wrong."""
    settings = {
        "worker": {"batch_size": 1000, "delivery_timeout_seconds": 3},
        "ranking": {"list_length": 5, "trend_interval_seconds": 5} | UNTUNED,
        "slots": {"again": {"allow_repeats": "only", "push": True}},
        "model": {"alpha": 10, "regularization": 10, "sweeps": 2},
        "sources": {"second": {"topic": "second"}},
        "kafka": {"partitions": 3},
        "events": {"retention_days": (time.time() - START) // 86_400 + 30},
    }
    with ExitStack() as stack:
        servers = stack.enter_context(local_servers(folder / "servers"))
        proxy = stack.enter_context(CommitLosingProxy(servers.postgres.url()))
        system = stack.enter_context(System(servers.environment, folder, **settings))
        system.create_topic("second", 3)
        drill = Drill(servers, system, proxy, seed, users=max(200, events // 250))
        planner = random.Random(seed)
        plan = [*FAULTS, *planner.choices(list(FAULTS), list(FAULTS.values()), k=max(0, faults - len(FAULTS)))]
        planner.shuffle(plan)
        for number, fault in enumerate(plan, 1):
            drill.send_new(-(-events // len(plan)))
            drill.await_work()
            report(f"{number}/{len(plan)} {fault}")
            getattr(drill, fault)()
        drill.heal()
        wrong = drill.reference.faults_in(system) | {
            "stale last records": sum(map(drill.stale_last_records, system.settings.pushed_slots))
        }
        wrong["verify's differences"] = len(system.differences())
        wrong["trims that never happened"] = int(not system.sql("SELECT 1 FROM counts WHERE origin = 'retention'"))
        wrong["crashes"] = sum("Traceback" in log.read_text() for log in folder.glob("*.log"))
    return Counter(plan), drill.sent, wrong


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    for name, default in {"seed": 1, "faults": 500, "events": 5_000_000}.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    folder = Path(tempfile.mkdtemp(prefix="streamrec-drill-"))
    print(f"logs and data are in {folder}")
    injected, sent, wrong = run(folder, **vars(parser.parse_args()), report=print)
    print(", ".join(f"{fault} {count}" for fault, count in injected.most_common()))
    print(
        f"drill: {injected.total()} faults, {sent:,} events; " + ", ".join(f"{n} {what}" for what, n in wrong.items())
    )
    if any(wrong.values()):
        raise SystemExit(1)
    shutil.rmtree(folder)
