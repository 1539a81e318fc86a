"""Kafka and Postgres together."""

import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import NamedTuple

from streamrec.local.kafka import LocalKafka
from streamrec.local.kafka_cluster import KafkaCluster, Relay
from streamrec.local.postgres import LocalPostgres
from streamrec.local.postgres_pair import PostgresPair
from streamrec.local.server import LocalServer
from streamrec.progress import Progress, no_progress


class Servers(NamedTuple):
    kafka: LocalKafka
    postgres: LocalPostgres

    @property
    def environment(self) -> dict[str, str]:
        """The variables that point streamrec at these servers."""
        return _variables(self.postgres.url(), self.kafka.brokers)


class ReplicatedServers(NamedTuple):
    kafka: KafkaCluster
    postgres: PostgresPair

    @property
    def environment(self) -> dict[str, str]:
        """The variables that point streamrec at all these servers."""
        return _variables(self.postgres.url(), self.kafka.brokers)

    @property
    def servers(self) -> list[LocalServer]:
        return [*self.kafka.nodes.values(), *self.postgres.members]

    def can_work(self) -> bool:
        """Whether enough servers run, if perhaps only after a promotion."""
        brokers = sum(node.running for node in self.kafka.nodes.values())
        return brokers >= 2 and any(member.running for member in self.postgres.members)


@contextmanager
def local_servers(folder: Path | None = None, progress: Progress = no_progress) -> Iterator[Servers]:
    """Run both servers. Their data is kept in `folder`, or thrown away if there is none."""
    with ExitStack() as stack:
        root = _root(folder, stack)
        postgres = LocalPostgres(root / "streamrec-postgres", progress=progress)
        kafka = LocalKafka(root / "streamrec-kafka", progress=progress)
        for server in postgres, kafka:
            server.prepare(stack)
            server.start()
        if folder is None:
            stack.callback(kafka.kill)  # a clean shutdown is slow, and would save data that is about to be deleted
        yield Servers(kafka, postgres)


@contextmanager
def replicated_servers(
    folder: Path | None = None, progress: Progress = no_progress, relay: Relay | None = None
) -> Iterator[ReplicatedServers]:
    """As `local_servers`, with three brokers, and Postgres with a synchronous standby."""
    with ExitStack() as stack:
        root = _root(folder, stack)
        postgres = PostgresPair(root / "streamrec-postgres-pair", stack, progress)
        yield ReplicatedServers(KafkaCluster(root / "streamrec-kafka-cluster", stack, progress, relay), postgres)


def _root(folder: Path | None, stack: ExitStack) -> Path:
    return folder or Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="streamrec-")))


def _variables(database_url: str, brokers: str) -> dict[str, str]:
    return {"STREAMREC_DATABASE_URL": database_url, "STREAMREC_KAFKA_BROKERS": brokers}
