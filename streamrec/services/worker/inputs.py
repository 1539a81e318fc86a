"""Where to read each input from, and stopping at a gap rather than skipping it."""

from collections.abc import Sequence

from streamrec.broker.consumer import LostPlaceError
from streamrec.broker.topics import NO_TOPIC_IDS, Topic
from streamrec.errors import StreamrecError
from streamrec.positions import Partition, Position
from streamrec.services.runtime import metrics
from streamrec.services.runtime.deployment import Deployment
from streamrec.services.runtime.logs import logger
from streamrec.services.worker.shares import Share
from streamrec.store import offsets


def stored_positions(deployment: Deployment) -> dict[Partition, Position]:
    names = deployment.settings.input_topics
    with deployment.database.transaction() as tx:
        return {partition: at for partition, at in offsets.read(tx).items() if partition.topic in names}


class Inputs:
    """Keeps the stored positions in step with the input topics."""

    def __init__(self, deployment: Deployment) -> None:
        self._deployment = deployment
        self._reported: set[str] = set()
        if not all(topic.has_id for topic in deployment.cluster.describe(deployment.settings.input_topics).values()):
            logger.warning("no_topic_ids", cause=NO_TOPIC_IDS)

    def positions(self, assigned: Sequence[Partition]) -> dict[Partition, Position]:
        """The stored positions of these partitions, checked against the topics as they are now."""
        cluster, stored = self._deployment.cluster, stored_positions(self._deployment)
        topics = cluster.describe(self._deployment.settings.input_topics)
        new = [p for p in assigned if p not in stored and p.topic in topics and p in topics[p.topic].partitions]
        starts = {p: Position(topics[p.topic].id, first) for p, first in cluster.first_offsets(new).items()}
        verdicts = {p: _why_halted(p, at, topics.get(p.topic)) for p, at in sorted(stored.items())}
        changed = {p: reason for p, reason in verdicts.items() if reason != stored[p].halted}
        if starts or changed:
            with self._deployment.database.transaction() as tx:
                for partition, reason in changed.items():
                    offsets.set_halted(tx, partition, stored[partition], reason)
                offsets.add(tx, starts)
            stored = stored_positions(self._deployment)
        self._report([at.halted for at in stored.values() if at.halted])
        return {partition: stored[partition] for partition in assigned if partition in stored}

    def share(self, assigned: Sequence[Partition]) -> Share:
        """The users whom the reader of these partitions refreshes."""
        return Share.of(assigned, self._deployment.cluster.describe(self._deployment.settings.event_topics).values())

    def halt(self, lost: LostPlaceError) -> None:
        """Stop a partition at an offset that Kafka no longer has, and record what is missing."""
        partition, cluster = lost.partition, self._deployment.cluster
        at = self.positions([partition]).get(partition)
        if at is None or at.halted:
            return
        first, end = cluster.first_offsets([partition])[partition], cluster.end_offsets([partition])[partition]
        if at.next_offset < first:
            missing = f"Kafka deleted offsets {at.next_offset} to {first - 1} of {partition} before they were read"
        else:
            missing = (
                f"Kafka has lost records of {partition}, which was read to offset {at.next_offset} and ends at {end}"
            )
        with self._deployment.database.transaction() as tx:
            offsets.set_halted(tx, partition, at, _with_remedy(missing, partition))

    def _report(self, reasons: list[str]) -> None:
        metrics.HALTED.set(len(reasons))
        for reason in set(reasons) - self._reported:
            logger.error("input_halted", cause=reason)
        self._reported = set(reasons)


def accept_gap(deployment: Deployment, topic: str) -> list[Partition]:
    """Have workers read the topic's halted partitions from the oldest record that Kafka has."""
    with deployment.database.transaction() as tx:
        halted = sorted(p for p, at in offsets.read(tx).items() if p.topic == topic and at.halted)
        if not halted:
            raise StreamrecError(f"no partition of {topic} is halted; `streamrec status` lists those that are")
        offsets.remove(tx, halted)
    return halted


def _why_halted(partition: Partition, at: Position, topic: Topic | None) -> str | None:
    unread = f"any records of {partition} from offset {at.next_offset} on are missing"
    deleted = _with_remedy(f"the topic {partition.topic} no longer exists: {unread}", partition)
    if topic is None:
        return deleted
    if topic.id != at.topic_id:
        return _with_remedy(f"the topic {partition.topic} was recreated: {unread}", partition)
    return None if at.halted == deleted else at.halted  # it was only out of sight


def _with_remedy(missing: str, partition: Partition) -> str:
    return f"{missing}; to go on without them, run `streamrec accept-gap {partition.topic}`"
