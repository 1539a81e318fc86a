"""Feeding the input topics from a file, and watching the output topic."""

import time
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

from streamrec.broker.publisher import Publisher
from streamrec.broker.reader import TopicReader
from streamrec.events.files import reader
from streamrec.events.files.tally import ALIASES, IMPRESSIONS, Tally
from streamrec.events.topics.decoder import SENT_HEADER, Record
from streamrec.progress import Progress
from streamrec.services.runtime.deployment import Deployment
from streamrec.settings.sources import Source

SENT = "sent"
_MOST_AT_ONCE = 20_000


def send_file(
    deployment: Deployment, path: Path, source: Source, rate: float | None, tally: Tally, progress: Progress
) -> None:
    """Produce a file's events, keyed by user, or its items, at up to `rate` a second."""
    settings = deployment.settings
    if (source := reader.source_for(path, source)).kind == "items":
        topic, chunks = settings.topics.items, reader.items_as_records(path, settings.events, source)
    else:
        topic, chunks = settings.topics.events, reader.as_records(path, source, settings.events)
    deployment.cluster.require(topic)
    publisher, started, behind = Publisher(settings), time.monotonic(), 0.0
    step = min(_MOST_AT_ONCE, max(1, int(rate / 50))) if rate else _MOST_AT_ONCE
    for chunk in tally.follow(chunks):
        del tally.outcomes[ALIASES], tally.outcomes[IMPRESSIONS]  # they count as sent
        for start in range(0, len(chunk.records), step):
            if rate:
                time.sleep(max(0, started + tally.outcomes[SENT] / rate - time.monotonic()))
            records = chunk.records[start : start + step]
            publisher.deliver(topic, ((key, value, [(SENT_HEADER, b"")]) for key, value in records))
            tally.outcomes[SENT] += len(records)
            progress("sending", behind + (chunk.fraction - behind) * (start + len(records)) / len(chunk.records))
        behind = chunk.fraction


def tail(deployment: Deployment, topic: str, from_start: bool, follow: bool) -> Iterator[Record]:
    cluster = deployment.cluster
    partitions = cluster.require(topic)[topic].partitions
    ends = cluster.end_offsets(partitions)
    with closing(TopicReader(deployment.settings, cluster.first_offsets(partitions) if from_start else ends)) as reader:
        for records in reader.read_until(ends):
            yield from records
        while follow:
            yield from reader.poll(0.2)
