"""Creating topics, and asking the cluster about them."""

import time
from collections.abc import Callable, Iterable
from concurrent.futures import Future
from typing import Any, NamedTuple

from confluent_kafka import IsolationLevel, KafkaError, KafkaException, TopicCollection, TopicPartition
from confluent_kafka.admin import AdminClient, ConfigResource, NewTopic, OffsetSpec

from streamrec.broker import clients
from streamrec.broker.clients import REQUEST_SECONDS, cause_of, translated
from streamrec.errors import OutageError, StreamrecError
from streamrec.positions import Partition
from streamrec.settings import Settings

_DAY_MS = 86_400_000
# An erased user's lists leave within a day. The tombstone stays a week, to repeat the erasure after a restore.
_LISTS = {"cleanup.policy": "compact", "max.compaction.lag.ms": f"{_DAY_MS}", "delete.retention.ms": f"{7 * _DAY_MS}"}
MIN_IN_SYNC = "min.insync.replicas"
NO_TOPIC_IDS = (
    "the broker reports no topic id, which is unsupported: a recreated topic would go unnoticed; use Kafka 2.8 or later"
)
_MOST_REPLICAS = 3
_NO_TOPIC_ID = "A" * 22  # the zero UUID, in Kafka's base64
_REFUSED_BY_POLICY = KafkaError.POLICY_VIOLATION, KafkaError.INVALID_CONFIG
# A partition that is new, or whose leader has just changed, is no outage.
_ELECTION_SECONDS = 3
_NO_LEADER_YET = {KafkaError.NOT_LEADER_FOR_PARTITION, KafkaError.LEADER_NOT_AVAILABLE, KafkaError.OFFSET_NOT_AVAILABLE}
# The client would wait out a whole request on a broker that has died or gone silent, while others could answer.
_ATTEMPT_SECONDS = 2, 3, 5
_NO_ANSWER = {KafkaError._TIMED_OUT, KafkaError._TIMED_OUT_QUEUE, KafkaError._TRANSPORT}
_HINTS = {
    KafkaError._AUTHENTICATION: "check the sasl.* settings in kafka.properties",
    KafkaError._SSL: "check the ssl.* settings in kafka.properties",
}


class Topic(NamedTuple):
    name: str
    id: str
    partitions: list[Partition]
    rights: frozenset[str]  # empty unless asked for, and where the cluster does not report them
    replicas: int  # of the partition that has the fewest

    @property
    def has_id(self) -> bool:
        """False before Kafka 2.8, and on some services that imitate Kafka."""
        return self.id != _NO_TOPIC_ID


def in_sync_replicas(replicas: int) -> int:
    """The `min.insync.replicas` that loses no acknowledged record with one broker, yet lets one be restarted."""
    return 2 if replicas >= 3 else 1


def _error_codes(futures: Iterable[Future[Any]]) -> set[int]:
    return {failure.args[0].code() for future in futures if (failure := future.exception())}


class Cluster:
    """Kafka's admin API. Methods raise `OutageError` when the brokers do not answer."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._faults: list[KafkaError] = []
        self._admin = self._connect()

    def _connect(self) -> AdminClient:
        faults = self._faults
        return clients.create(AdminClient, self._settings, {}, {"error_cb": lambda error: faults.append(error)})

    def _ask[Key](self, request: Callable[[AdminClient, int], dict[Key, Future[Any]]]) -> dict[Key, Future[Any]]:
        """The finished futures of `request(client, seconds)`. With no answer, it is repeated on new connections."""
        for seconds in _ATTEMPT_SECONDS:
            admin = self._admin  # kept alive until its futures finish, though another thread may replace it
            futures = request(admin, seconds)
            if not _error_codes(futures.values()) & _NO_ANSWER:
                break
            if self._admin is admin:
                self._admin = self._connect()
        return futures

    def require_reachable(self) -> None:
        """Raise an error that names the cause, unless a broker answers.

        The client calls every fault a transport failure, so the cause is taken from its error callback.
        """
        for _ in range(8):
            try:
                self._admin.list_topics(self._settings.topics.events, timeout=1)
                return
            except KafkaException:
                self._admin.poll(0)
            for fault in self._faults:
                if fault.code() in _HINTS:
                    raise StreamrecError(f"Kafka refused the connection: {cause_of(fault)}; {_HINTS[fault.code()]}")
        cause = next((cause_of(f) for f in self._faults if f.code() != KafkaError._ALL_BROKERS_DOWN), "no answer")
        raise OutageError(f"Kafka is unreachable at {self._settings.kafka_brokers}: {cause}")

    def create_topics(self) -> list[str]:
        """Create whichever of streamrec's own topics are missing, and return their names."""
        topics, partitions = self._settings.topics, self._settings.kafka.partitions
        sources = self.describe(self._settings.event_topics).values()
        wanted: dict[str, tuple[int, dict[str, str]]] = {
            # Equal partition counts keep one user's events, from all topics, on one worker.
            topics.events: (next((len(topic.partitions) for topic in sources), partitions), {}),
            topics.items: (1, {}),
            **dict.fromkeys(self._settings.list_topics, (partitions, _LISTS)),
            topics.dead_letters: (1, {}),
        }
        existing = self.describe(wanted)
        missing = [name for name in wanted if name not in existing]
        if missing:
            self._create({name: wanted[name] for name in missing})
            self._await_topics(missing)
        return missing

    def _create(self, wanted: dict[str, tuple[int, dict[str, str]]]) -> None:
        """Create topics, each given by its partitions and its settings."""
        replicas = self.wanted_replicas()
        durable = {MIN_IN_SYNC: f"{in_sync_replicas(replicas)}"}
        errors = self._errors_creating(
            [NewTopic(name, count, replicas, config=config | durable) for name, (count, config) in wanted.items()]
        )
        # A managed service may decide replication itself, and refuse any other.
        if errors and all(error.code() in _REFUSED_BY_POLICY for error in errors.values()):
            errors = self._errors_creating([NewTopic(name, wanted[name][0], config=wanted[name][1]) for name in errors])
        for name, error in errors.items():
            raise StreamrecError(f"cannot create the topic {name}: {cause_of(error)}; create it and use --no-topics")

    def _errors_creating(self, topics: list[NewTopic]) -> dict[str, KafkaError]:
        futures = self._admin.create_topics(topics, request_timeout=3 * REQUEST_SECONDS)
        errors = {name: failure.args[0] for name, future in futures.items() if (failure := future.exception())}
        return {name: error for name, error in errors.items() if error.code() != KafkaError.TOPIC_ALREADY_EXISTS}

    def _await_topics(self, names: list[str]) -> None:
        """Brokers learn of a topic a moment after the controller has confirmed it."""
        deadline = time.monotonic() + REQUEST_SECONDS
        while len(self.describe(names)) < len(names) and time.monotonic() < deadline:
            time.sleep(0.02)

    def wanted_replicas(self) -> int:
        """One on each broker that is up, and at most three."""
        with translated():
            brokers = self._admin.list_topics(self._settings.topics.events, timeout=REQUEST_SECONDS).brokers
        return min(len(brokers), _MOST_REPLICAS)

    def missing_sources(self) -> list[str]:
        """The topics of sources that do not exist."""
        names = [name for name in self._settings.input_topics if name not in self._settings.topics]
        return sorted(set(names) - self.describe(names).keys()) if names else []

    def why_missing(self, name: str) -> str:
        """What to say of a topic that does not exist, after its name."""
        if name in (*self._settings.topics, *self._settings.list_topics):
            return "does not exist; create it, or run `streamrec migrate`"
        source = next((key for key, source in self._settings.sources.items() if source.topic == name), "NAME")
        return f"does not exist, and streamrec creates no topic for a source; create it, or fix sources.{source}.topic"

    def describe(self, names: Iterable[str], rights: bool = False) -> dict[str, Topic]:
        """Return each topic's id and partitions, and with `rights` the operations allowed. Omits missing topics."""
        self._admin.poll(0)
        self._faults.clear()
        found = {}
        topics = TopicCollection(list(names))
        futures = self._ask(
            lambda admin, seconds: admin.describe_topics(
                topics, include_authorized_operations=rights, request_timeout=seconds
            )
        )
        for name, future in futures.items():
            if failure := future.exception():
                if failure.args[0].code() == KafkaError.UNKNOWN_TOPIC_OR_PART:
                    continue
                raise OutageError(f"Kafka cannot describe the topic {name}: {cause_of(failure.args[0])}")
            topic = future.result()
            partitions = [Partition(name, number) for number in sorted(p.id for p in topic.partitions)]
            allowed = frozenset(operation.name for operation in topic.authorized_operations or ())
            replicas = min((len(p.replicas) for p in topic.partitions), default=0)
            found[name] = Topic(name, str(topic.topic_id), partitions, allowed, replicas)
        return found

    def require(self, *names: str) -> dict[str, Topic]:
        """Like `describe`, but raises `OutageError` if a topic is missing."""
        found = self.describe(names)
        if missing := [name for name in names if name not in found]:
            raise OutageError(f"the topic {missing[0]} {self.why_missing(missing[0])}")
        return found

    def first_offsets(self, partitions: Iterable[Partition]) -> dict[Partition, int]:
        return self._offsets(partitions, OffsetSpec.earliest())

    def end_offsets(self, partitions: Iterable[Partition]) -> dict[Partition, int]:
        return self._offsets(partitions, OffsetSpec.latest())

    def _offsets(self, partitions: Iterable[Partition], which: OffsetSpec) -> dict[Partition, int]:
        if not (asked := {TopicPartition(*partition): which for partition in partitions}):
            return {}
        deadline = time.monotonic() + _ELECTION_SECONDS
        with translated():
            while True:
                futures = self._ask(
                    lambda admin, seconds: admin.list_offsets(
                        asked, isolation_level=IsolationLevel.READ_COMMITTED, request_timeout=seconds
                    )
                )
                if not _error_codes(futures.values()) & _NO_LEADER_YET or time.monotonic() > deadline:
                    break
                time.sleep(0.05)
            return {Partition(p.topic, p.partition): future.result().offset for p, future in futures.items()}

    def config(self, name: str) -> dict[str, str]:
        """The topic's settings, those inherited from the broker included."""
        with translated():
            topic = ConfigResource("topic", name)
            futures = self._ask(lambda admin, seconds: admin.describe_configs([topic], request_timeout=seconds))
            return {key: entry.value for key, entry in next(iter(futures.values())).result().items()}

    def group_rights(self) -> frozenset[str] | None:
        """The operations that this client may perform on the workers' group. None if the cluster does not say."""
        group = self._settings.group
        with translated():
            for _ in range(20):  # a new cluster elects its group coordinators when first asked for one
                futures = self._admin.describe_consumer_groups(
                    [group], include_authorized_operations=True, request_timeout=REQUEST_SECONDS
                )
                failure = futures[group].exception()
                if not failure or "COORDINATOR" not in failure.args[0].name():
                    break
                time.sleep(0.25)
            if failure and failure.args[0].code() == KafkaError.GROUP_AUTHORIZATION_FAILED:
                return frozenset()
            return (
                frozenset(operation.name for operation in futures[group].result().authorized_operations or ()) or None
            )
