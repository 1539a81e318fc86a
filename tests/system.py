"""One streamrec installation under test, in a namespace of its own on real Kafka and Postgres."""

import json
import os
import socket
import subprocess
import sys
import threading
import time
import uuid
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import cached_property

import psycopg
from confluent_kafka import OFFSET_BEGINNING, Consumer, Producer, TopicPartition
from confluent_kafka.admin import AdminClient, NewTopic

from streamrec.events.files.tally import Tally
from streamrec.progress import no_progress
from streamrec.services.admin.importer import import_file
from streamrec.services.admin.verify import verify
from streamrec.services.monitor import Monitor
from streamrec.services.runtime.deployment import Deployment
from streamrec.services.scheduler import trainer
from streamrec.services.scheduler.loop import Scheduler
from streamrec.services.scheduler.retrain import Retrainer
from streamrec.services.scheduler.trend_keeper import TrendKeeper
from streamrec.services.worker.loop import Worker
from streamrec.settings import Settings
from streamrec.store import retrains, users

# Short waits and a small model. Nothing here weakens durability.
QUICK = {
    "kafka": {"partitions": 2},
    "worker": {"session_timeout_seconds": 3, "delivery_timeout_seconds": 5},
    "scheduler": {"lease_seconds": 3, "retrain_on_growth": 0},
    "ranking": {"trend_interval_seconds": 1},
    "model": {"factors": 8, "sweeps": 5},
}


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


@contextmanager
def _monitoring(settings):
    with Deployment(settings) as deployment, (monitor := Monitor(deployment)).running():
        yield monitor


class System:
    """Keyword arguments are tables of settings, laid over `base`. Leaving the `with` block ends all it started."""

    def __init__(self, servers, folder, migrate=True, base=QUICK, **overrides):
        self.folder = folder
        self.url, self.brokers = servers["STREAMREC_DATABASE_URL"], servers["STREAMREC_KAFKA_BROKERS"]
        self._given = {"database_url": self.url, "kafka_brokers": self.brokers, "namespace": f"t{uuid.uuid4().hex[:8]}"}
        self._given |= base
        self._threads, self._processes, self._last, self._outputs = [], [], defaultdict(dict), {}
        self._connection = None
        self._running = ExitStack()
        self._pool = ThreadPoolExecutor(16)
        self.records = []  # of the output topic, as read so far
        self.configure(**overrides)
        if migrate:
            self.deployment.migrate()

    def configure(self, **overrides):
        """Change the settings for whatever starts from now on."""
        for name, value in overrides.items():
            self._given[name] = self._given.get(name, {}) | value if isinstance(value, dict) else value
        self.settings = Settings.model_validate(self._given)
        self.topics = self.settings.topics
        if hasattr(self, "deployment"):
            self.deployment.__exit__()
        self.deployment = Deployment(self.settings)

    def given(self, table):
        return self._given[table]

    def __enter__(self):
        return self

    def __exit__(self, *failure):
        for process in self._processes:
            process.kill()
            process.wait()
        try:
            self.stop_threads()
        finally:
            self.deployment.__exit__()
            if self._connection:
                self._connection.close()
            for consumer in self._outputs.values():
                consumer.close()

    # Services on threads start at once. Processes are for whatever must be killed, or is about the command itself.

    def start(self, kind):
        deployment, stop = Deployment(self.settings), threading.Event()
        service = kind(deployment)

        def run():
            with deployment:
                service.run(stop)

        self._threads.append((stop, self._pool.submit(run)))
        return service

    def worker(self):
        return self.start(Worker)

    def scheduler(self):
        return self.start(Scheduler)

    def monitor(self):
        """What every service's process also runs."""
        return self._running.enter_context(_monitoring(self.settings))

    def stop_threads(self):
        self._running.close()
        threads, self._threads = self._threads, []
        for stop, _ in threads:
            stop.set()
        for _, running in threads:
            running.result(60)

    @property
    def environment(self):
        outside = {name: value for name, value in os.environ.items() if not name.startswith("STREAMREC_")}
        own = {name: json.dumps(value) if isinstance(value, dict) else value for name, value in self._given.items()}
        return outside | {f"STREAMREC_{name.upper()}": value for name, value in own.items()}

    def spawn(self, *arguments, program=("-m", "streamrec"), **variables):
        log = self.folder / f"{arguments[0]}-{self.settings.namespace}-{len(self._processes)}.log"
        with log.open("w") as output:
            command = [sys.executable, *map(str, program), *map(str, arguments)]
            process = subprocess.Popen(
                command, env=self.environment | variables, cwd=self.folder, stdout=output, stderr=output
            )
        process.log = log
        self._processes.append(process)
        return process

    def cli(self, *arguments, expect=0):
        command = [sys.executable, "-m", "streamrec", *map(str, arguments)]
        done = subprocess.run(
            command, env=self.environment, cwd=self.folder, capture_output=True, text=True, timeout=1800
        )
        assert done.returncode == expect, done.stderr
        return done

    def cli_json(self, *arguments, expect=0):
        return json.loads(self.cli(*arguments, "--json", expect=expect).stdout)

    def eventually(self, holds, seconds=90):
        deadline = time.monotonic() + seconds
        while not (result := holds()):
            for _, running in self._threads:
                if running.done():
                    running.result()
            assert time.monotonic() < deadline, f"line {holds.__code__.co_firstlineno} never held"
            time.sleep(0.05)
        return result

    # Shortcuts through the services themselves.

    def write(self, events):
        path = self.folder / f"{uuid.uuid4().hex}.jsonl"
        path.write_text("".join(json.dumps(event) + "\n" for event in events))
        return path

    def load(self, events):
        """Import events or items, and return the outcomes."""
        tally = Tally(None)
        import_file(self.deployment, self.write(events), self.settings.source(None), tally, no_progress)
        return +tally.outcomes

    def train(self, force=True):
        """A retrain in this process, for when no scheduler runs. Returns the version."""
        retrainer = Retrainer(self.deployment, TrendKeeper(self.deployment), "test", threading.Event())
        retrainer._train = lambda job: trainer.train(self.deployment, no_progress)
        with self.deployment.database.transaction() as tx:
            job = retrains.request(tx, "operator", force)
            assert retrains.renew_lease(tx, "test", 0)
        retrainer.run_next()
        return self.sql("SELECT version FROM retrains WHERE id = %s", job.id)[0][0]

    def stored_histories(self):
        """All users' ids, and their histories."""
        with self.deployment.database.long_transaction() as tx:
            rows = users.page(tx, 0, 10**9, ["id", "history"])
        return rows.id, rows.history

    def histories(self):
        """Each user's stored entries."""
        ids, histories = self.stored_histories()
        return {user: histories.row(row) for row, user in enumerate(ids)}

    def differences(self):
        return verify(self.deployment, no_progress).differences

    # The servers, seen without streamrec's code.

    def connect(self, **options):
        return psycopg.connect(self.url, options=f"-c search_path={self.settings.namespace}", **options)

    def sql(self, query, *parameters):
        """On a connection that is kept, since logging in costs more than most queries."""
        for last_try in (False, True):
            try:
                self._connection = kept = self._connection or self.connect(autocommit=True, prepare_threshold=None)
                found = kept.execute(query, parameters or None)
                return found.fetchall() if found.description is not None else None
            except psycopg.OperationalError:
                self._connection = None
                if last_try:
                    raise

    @cached_property
    def admin(self):
        return AdminClient({"bootstrap.servers": self.brokers, "log_level": 0})

    def create_topic(self, name, partitions=2, **config):
        [created] = self.admin.create_topics([NewTopic(name, partitions, config=config)]).values()
        created.result(30)
        self.eventually(lambda: name in self.deployment.cluster.describe([name]))

    def delete_topic(self, name):
        [deleted] = self.admin.delete_topics([name]).values()
        deleted.result(30)
        self.eventually(lambda: not self.deployment.cluster.describe([name]))

    def producer(self, **properties):
        safe = {"partitioner": "murmur2_random", "enable.idempotence": True, "log_level": 0}
        return Producer({"bootstrap.servers": self.brokers} | safe | properties)

    def send(self, events, topic=None, keyed=True, producer=None, **fields):
        """Each event is a dict, or bytes to send as they are."""
        topic, producer, failures = topic or self.topics.events, self.producer() if producer is None else producer, []
        producer.list_topics(topic, timeout=30)
        for event in events:
            key = str(event.get("user_id", event.get("item_id"))) if keyed and isinstance(event, dict) else None
            value = json.dumps(event) if isinstance(event, dict) else event
            producer.produce(
                topic, value, **{"key": key} | fields, on_delivery=lambda error, _: error and failures.append(error)
            )
            if len(producer) > 50_000:
                producer.flush(60)
        assert producer.flush(60) == 0
        assert not failures

    def consumer(self, topic, **properties):
        quiet = {"enable.auto.commit": False, "fetch.wait.max.ms": 50, "fetch.queue.backoff.ms": 10, "log_level": 0}
        consumer = Consumer({"bootstrap.servers": self.brokers, "group.id": "tests"} | quiet | properties)
        partitions = consumer.list_topics(topic, timeout=30).topics[topic].partitions
        consumer.assign([TopicPartition(topic, partition, OFFSET_BEGINNING) for partition in partitions])
        return consumer

    def drain(self, consumer):
        """Records from the consumer's place to the end of its topic."""
        marks = {place.partition: consumer.get_watermark_offsets(place, timeout=30) for place in consumer.assignment()}
        deadline = time.monotonic() + 300
        while any(
            max(p.offset, marks[p.partition][0]) < marks[p.partition][1]
            for p in consumer.position(consumer.assignment())
        ):
            assert time.monotonic() < deadline
            yield from (record for record in consumer.consume(10_000, 0.05) if not record.error())

    def lists(self, slot=None):
        """Each user's last record on a slot's topic; None for a tombstone."""
        if slot not in self._outputs:
            self._outputs[slot] = self.consumer(self.topics.of_slot(slot or "default"))
        for record in self.drain(self._outputs[slot]):
            self.records += [] if slot else [record]
            self._last[slot][record.key().decode()] = record.value() and json.loads(record.value())
        return self._last[slot]

    def await_lists(self, counts, version=..., seconds=90, slot=None):
        """Wait until exactly these users have lists, reflecting these numbers of events."""

        def wrong():
            lists = {user: found for user, found in self.lists(slot).items() if found}
            return [
                user
                for user in {*lists, *counts}
                if user not in lists
                or lists[user]["event_count"] != counts.get(user)
                or version not in (..., lists[user]["model_version"])
            ]

        try:
            self.eventually(lambda: not wrong(), seconds)
        except AssertionError:
            users = wrong()
            raise AssertionError(
                f"{len(users)} wrong, as {[(u, counts.get(u), self._last[slot].get(u)) for u in users[:2]]}"
            ) from None
        return self._last[slot]

    def dead_letters(self):
        consumer = self.consumer(self.topics.dead_letters)
        try:
            return [json.loads(record.value()) for record in self.drain(consumer)]
        finally:
            consumer.close()
