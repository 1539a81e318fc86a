"""Kafka and Postgres together."""

import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import NamedTuple

from streamrec.local.kafka import LocalKafka
from streamrec.local.postgres import LocalPostgres
from streamrec.progress import Progress, no_progress


class Servers(NamedTuple):
    kafka: LocalKafka
    postgres: LocalPostgres

    @property
    def environment(self) -> dict[str, str]:
        """The variables that point streamrec at these servers."""
        return {"STREAMREC_DATABASE_URL": self.postgres.url(), "STREAMREC_KAFKA_BROKERS": self.kafka.brokers}


@contextmanager
def local_servers(folder: Path | None = None, progress: Progress = no_progress) -> Iterator[Servers]:
    """Run both servers. Their data is kept in `folder`, or thrown away if there is none."""
    with ExitStack() as stack:
        root = folder or Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="streamrec-")))
        postgres = stack.enter_context(LocalPostgres(root / "streamrec-postgres", progress=progress))
        kafka = stack.enter_context(LocalKafka(root / "streamrec-kafka", progress=progress))
        if folder is None:
            stack.callback(kafka.kill)  # a clean shutdown is slow, and would save data that is about to be deleted
        yield Servers(kafka, postgres)
