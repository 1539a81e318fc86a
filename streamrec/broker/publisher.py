"""Producing records and waiting for Kafka's acknowledgements."""

from collections.abc import Iterable, Mapping

from confluent_kafka import KafkaError, Producer

from streamrec.broker import clients
from streamrec.errors import OutageError
from streamrec.settings import Settings

Headers = list[tuple[str, bytes]]
Outgoing = tuple[bytes | None, bytes | None, Headers | None]  # key, value, headers


class Publisher:
    """An idempotent producer, made anew after any failure. Not thread-safe."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._timeout = settings.worker.delivery_timeout_seconds
        self._producer: Producer | None = None
        self._failures: list[KafkaError] = []

    def warm_up(self, *topics: str) -> None:
        """Fetch the topics' metadata and a producer id now, so that the first batch need not wait for them."""
        with clients.translated():
            for topic in topics:
                self._connected().list_topics(topic, timeout=clients.REQUEST_SECONDS)

    def deliver(self, topic: str, records: Iterable[Outgoing]) -> None:
        """Return once every record is acknowledged. After an `OutageError`, some may have arrived or may yet."""
        self.deliver_to_each({topic: records})

    def deliver_to_each(self, by_topic: Mapping[str, Iterable[Outgoing]]) -> None:
        """As `deliver`, with one wait for all the topics."""
        producer, names = self._connected(), " or ".join(by_topic)
        try:
            with clients.translated():
                for topic, records in by_topic.items():
                    for key, value, headers in records:
                        try:
                            producer.produce(topic, value, key, headers=headers)  # type: ignore[arg-type]
                        except BufferError:
                            self._await_acknowledgements(producer, names)
                            producer.produce(topic, value, key, headers=headers)  # type: ignore[arg-type]
                self._await_acknowledgements(producer, names)
        except BaseException:
            # What is still queued must not go out after the caller has given up its locks.
            self._producer = None
            producer.purge(blocking=False)
            raise

    def _await_acknowledgements(self, producer: Producer, topic: str) -> None:
        if producer.flush(self._timeout) or self._failures:
            cause = clients.cause_of(self._failures[0]) if self._failures else "timed out"
            raise OutageError(f"Kafka did not take records for {topic}: {cause}")

    def _connected(self) -> Producer:
        if self._producer is None:
            failures = self._failures = []
            fixed = {
                "enable.idempotence": True,
                "partitioner": "murmur2_random",
                "message.timeout.ms": int(self._timeout * 1000),
                "delivery.report.only.error": True,
                "on_delivery": lambda error, _: failures.append(error),
            }
            self._producer = clients.create(Producer, self._settings, {"linger.ms": 20}, fixed)
        return self._producer
