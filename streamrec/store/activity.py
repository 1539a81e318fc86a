"""What has been happening, for `status` and the dashboard: counts, workers' samples and the lag."""

from collections.abc import Mapping
from datetime import timedelta
from typing import Any, NamedTuple

import sqlalchemy as sa

from streamrec.store.database import Transaction, cursor
from streamrec.store.schema import backlogs, counts, samples

SAMPLE_SECONDS = 5
LOGGED = "logged"  # the size of the log: erasures and expired events count against it
DEAD_LETTERS = "dead letters"
ERASE, RETENTION = "erase", "retention"  # the origins that take events out of the log

_COUNT = """
INSERT INTO counts SELECT %s, * FROM unnest(%s::text[], %s::int8[])
ON CONFLICT (origin, name) DO UPDATE SET count = counts.count + excluded.count
"""
# A worker knows only its own lag, so that serves only where nobody has recorded the whole.
_HISTORY = """
WITH per_worker AS (
    SELECT date_bin(%(step)s, at, 'epoch') AS at, avg(events_per_second) AS events, avg(lists_per_second) AS lists,
           max(lag) FILTER (WHERE outage IS NULL) AS lag, max(delay_seconds) AS delay
    FROM samples WHERE at > now() - %(span)s GROUP BY 1, worker
), workers AS (
    SELECT at, sum(events) AS events, sum(lists) AS lists, sum(lag)::bigint AS lag, max(delay) AS delay
    FROM per_worker GROUP BY at
), whole AS (
    SELECT date_bin(%(step)s, at, 'epoch') AS at, max(lag) AS lag FROM backlogs WHERE at > now() - %(span)s GROUP BY 1
)
SELECT at, coalesce(events, 0) AS events_per_second, coalesce(lists, 0) AS lists_per_second,
       coalesce(whole.lag, workers.lag) AS lag, delay AS delay_seconds
FROM workers FULL JOIN whole USING (at) ORDER BY at
"""


class Backlog(NamedTuple):
    """The records on the input topics that have not been read."""

    lag: int
    unread: dict[str, list[int]]  # for each partition that has any, the first one's offset and the end offset


def count(tx: Transaction, origin: str, amounts: Mapping[str, int]) -> None:
    if names := sorted(name for name, amount in amounts.items() if amount):
        cursor(tx).execute(_COUNT, [origin, names, [amounts[name] for name in names]])


def totals(tx: Transaction) -> dict[str, int]:
    query = sa.select(counts.c.name, sa.func.sum(counts.c["count"])).group_by(counts.c.name).order_by(counts.c.name)
    return {name: int(total) for name, total in tx.execute(query)}


def logged_events(tx: Transaction) -> int:
    return totals(tx).get(LOGGED, 0)


def removed_events(tx: Transaction) -> int:
    """How many have ever been erased or have expired."""
    removed = (counts.c.name == LOGGED) & counts.c.origin.in_([ERASE, RETENTION])
    return -int(tx.scalar(sa.select(sa.func.sum(counts.c["count"])).where(removed)) or 0)


def add_sample(tx: Transaction, worker: str, **figures: object) -> None:
    tx.execute(samples.insert().values(at=sa.func.now(), worker=worker, **figures))


def live_workers(tx: Transaction) -> list[dict[str, Any]]:
    """The last sample of each worker that still sends them."""
    query = "SELECT DISTINCT ON (worker) * FROM samples WHERE at > now() - %s ORDER BY worker, at DESC"
    latest = [dict(row) for row in tx.exec_driver_sql(query, (timedelta(seconds=3 * SAMPLE_SECONDS),)).mappings()]
    return [sample for sample in latest if not sample.pop("stopped")]


def add_backlog(tx: Transaction, backlog: Backlog) -> None:
    """Record it, unless another process has just done so."""
    lately = backlogs.c.at > sa.func.now() - timedelta(seconds=SAMPLE_SECONDS - 1)
    if not tx.scalar(sa.select(sa.exists().where(lately))):
        tx.execute(backlogs.insert().values(backlog._asdict()))


def backlog_before(tx: Transaction, age: timedelta) -> Backlog | None:
    """The latest that is at least this old, unless it is far older."""
    then = sa.func.now() - age
    query = sa.select(backlogs.c.lag, backlogs.c.unread).where(backlogs.c.at.between(then - timedelta(minutes=1), then))
    row = tx.execute(query.order_by(backlogs.c.at.desc()).limit(1)).first()
    return Backlog(*row) if row else None


def history(tx: Transaction, span: timedelta, points: int) -> list[dict[str, Any]]:
    """All workers together, oldest first."""
    step = max(span / points, timedelta(seconds=2 * SAMPLE_SECONDS))
    return [dict(row) for row in tx.exec_driver_sql(_HISTORY, {"span": span, "step": step}).mappings()]


def prune(tx: Transaction) -> None:
    for table in samples, backlogs:
        tx.execute(table.delete().where(table.c.at < sa.func.now() - timedelta(days=1)))
