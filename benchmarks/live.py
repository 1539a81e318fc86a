"""What the benchmarks of the running system share: servers, a loaded installation, and records to send it."""

import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import polars as pl
import psutil

from streamrec.local.kafka import LocalKafka
from streamrec.local.postgres import LocalPostgres
from streamrec.local.servers import Servers
from tests.system import System


@contextmanager
def running_servers(shared_buffers: str = "2GB") -> Iterator[tuple[dict[str, str], Path]]:
    """Durability stays at its defaults. Records carry the broker's time of arrival, so nobody need watch for them."""
    with (
        tempfile.TemporaryDirectory(prefix="streamrec-bench-") as name,
        LocalPostgres(Path(name, "postgres"), shared_buffers=shared_buffers, max_wal_size="8GB") as postgres,
        LocalKafka(Path(name, "kafka"), log_message_timestamp_type="LogAppendTime") as kafka,
    ):
        yield Servers(kafka, postgres).environment, Path(name)
        kafka.kill()


def default_system(environment: dict[str, str], folder: Path, partitions: int = 1, **settings: object) -> System:
    system = System(environment, folder, migrate=False, base={}, **settings)
    system.create_topic(system.topics.events, partitions)
    return system


def load(system: System, history: pl.DataFrame) -> subprocess.Popen:
    """Import and train, as an operator would. Returns the scheduler."""
    history.write_parquet(system.folder / "history.parquet")
    system.cli("migrate")
    system.cli("import", "history.parquet")
    waiting, scheduler = system.spawn("retrain", "--wait"), system.spawn("scheduler")
    if waiting.wait():
        raise SystemExit(waiting.log.read_text())
    system.eventually(lambda: not system.sql("SELECT 1 FROM retrains WHERE finished_at IS NULL"), 1800)
    return scheduler


def numbered(path: Path) -> pl.DataFrame:
    return pl.read_parquet(path).with_columns(event_id=pl.int_range(pl.len()).cast(pl.String))


def records(events: pl.DataFrame) -> list[tuple[str, str]]:
    iso = pl.col("timestamp").dt.to_string("%Y-%m-%dT%H:%M:%S%.6fZ")
    return list(zip(events["user_id"], events.with_columns(iso).write_ndjson().splitlines(), strict=True))


def reveal(system: System, backlog: list[tuple[str, str]], topic: str | None = None) -> float:
    """Make all the records readable at one moment, and return it."""
    producer = system.producer(**{"transactional.id": system.settings.namespace, "queue.buffering.max.messages": 0})
    producer.init_transactions()
    producer.begin_transaction()
    for key, value in backlog:
        producer.produce(topic or system.topics.events, value, key)
    producer.flush()
    started = time.time()
    producer.commit_transaction()
    return started


def logged(system: System) -> int:
    return int(system.sql("SELECT sum(count) FROM counts WHERE name = 'logged'")[0][0])


def output_size(system: System) -> int:
    cluster, topic = system.deployment.cluster, system.topics.recommendations
    return sum(cluster.end_offsets(cluster.require(topic)[topic].partitions).values())


def await_quiet(system: System, seconds: float = 2) -> None:
    """Wait, using next to no CPU, until so long has brought no more lists than timed republishing does."""
    trickle, size = 1.5 * system.settings.ranking.republish_per_second * seconds, output_size(system)
    for _ in range(1000):
        time.sleep(seconds)
        before, size = size, output_size(system)
        if size - before <= trickle:
            return


def await_fresh(system: System, seconds: float = 1800) -> None:
    query = "SELECT 1 FROM users, state WHERE stale OR model_version <> active_version LIMIT 1"
    system.eventually(lambda: time.sleep(0.5) or not system.sql(query), seconds)


def checkpoint(system: System) -> None:
    with system.connect(autocommit=True) as connection:
        connection.execute("VACUUM ANALYZE")
        connection.execute("CHECKPOINT")


def megabytes(process: subprocess.Popen) -> float:
    return psutil.Process(process.pid).memory_info().rss / 1e6
