"""Reading one whole topic, outside the workers' group: for `tail`, `verify` and output repair."""

import time
from collections.abc import Iterator, Mapping

from confluent_kafka import Consumer, KafkaError, Message, TopicPartition

from streamrec.broker import clients
from streamrec.errors import OutageError
from streamrec.positions import Partition
from streamrec.settings import Settings

_STALL_SECONDS = 30
# No list waits for these readers, so they spare the broker a request for every batch that is published.
_FETCHING = clients.FETCHING | {"fetch.min.bytes": 2**20}


def poll_batch(consumer: Consumer, most: int, wait: float) -> list[Message]:
    """Wait for one message, then add those already here. `consume` alone would wait for all of them."""
    with clients.translated():
        first = consumer.poll(wait)
        return [] if first is None else [first, *consumer.consume(most - 1, 0)]


def next_position(message: Message) -> tuple[Partition, int]:
    """The partition and next offset to read after a record or an end-of-partition mark."""
    partition = Partition(message.topic() or "", message.partition() or 0)
    return partition, (message.offset() or 0) + (message.error() is None)


class TopicReader:
    """Reads the partitions of one topic from the offsets in `starts`. `positions` holds the next offset of each."""

    def __init__(self, settings: Settings, starts: Mapping[Partition, int]) -> None:
        self.positions = dict(starts)
        self._consumer = clients.create(Consumer, settings, _FETCHING, clients.consumer_properties(settings))
        self._consumer.assign([TopicPartition(*partition, offset) for partition, offset in starts.items()])

    def close(self) -> None:
        self._consumer.close()

    def poll(self, wait: float) -> list[Message]:
        """Return the records that have arrived, waiting at most `wait` seconds for the first."""
        messages = poll_batch(self._consumer, 10_000, wait)
        records = []
        for message in messages:
            if (error := message.error()) is None:
                records.append(message)
            elif error.code() != KafkaError._PARTITION_EOF:
                raise clients.outage(error)
        self.positions.update(map(next_position, {message.partition(): message for message in messages}.values()))
        return records

    def read_until(self, ends: Mapping[Partition, int]) -> Iterator[list[Message]]:
        """Yield batches of records up to `ends`, and perhaps beyond. Raises `OutageError` if Kafka stalls."""
        deadline = time.monotonic() + _STALL_SECONDS
        while any(self.positions[partition] < end for partition, end in ends.items()):
            if records := self.poll(0.2):
                yield records
                deadline = time.monotonic() + _STALL_SECONDS
            elif time.monotonic() > deadline:
                raise OutageError("Kafka stopped sending records before the end of the topic")
