"""What has been happening, for `status` and the dashboard: counts, dead letters and workers' samples."""

from collections.abc import Mapping, Sequence
from datetime import timedelta
from typing import Any

import sqlalchemy as sa

from streamrec.store.database import Transaction, cursor
from streamrec.store.schema import counts, dead_letters, samples

SAMPLE_SECONDS = 5
LOGGED = "logged"  # the size of the log: erasures count against it
DEAD_LETTERS = "dead letters"
_DEAD_LETTERS_KEPT = 100

_COUNT = """
INSERT INTO counts SELECT %s, * FROM unnest(%s::text[], %s::int8[])
ON CONFLICT (origin, name) DO UPDATE SET count = counts.count + excluded.count
"""
_HISTORY = """
SELECT at, sum(events) AS events_per_second, sum(lists) AS lists_per_second, sum(lag)::bigint AS lag,
       max(delay) AS delay_seconds
FROM (
    SELECT date_bin(%(step)s, at, 'epoch') AS at, avg(events_per_second) AS events, avg(lists_per_second) AS lists,
           max(lag) AS lag, max(delay_seconds) AS delay
    FROM samples WHERE at > now() - %(span)s GROUP BY 1, worker
) per_worker GROUP BY at ORDER BY at
"""


def count(tx: Transaction, origin: str, amounts: Mapping[str, int]) -> None:
    if names := sorted(name for name, amount in amounts.items() if amount):
        cursor(tx).execute(_COUNT, [origin, names, [amounts[name] for name in names]])


def totals(tx: Transaction) -> dict[str, int]:
    query = sa.select(counts.c.name, sa.func.sum(counts.c["count"])).group_by(counts.c.name).order_by(counts.c.name)
    return {name: int(total) for name, total in tx.execute(query)}


def logged_events(tx: Transaction) -> int:
    return totals(tx).get(LOGGED, 0)


def note_dead_letters(tx: Transaction, letters: Sequence[Any]) -> None:
    """Keep where each was and why, but not its content."""
    names = "topic", "partition", "offset", "reason"
    if letters:
        rows = [{name: getattr(letter, name) for name in names} for letter in letters[-_DEAD_LETTERS_KEPT:]]
        tx.execute(dead_letters.insert(), rows)


def recent_dead_letters(tx: Transaction, limit: int) -> list[dict[str, Any]]:
    query = sa.select(*list(dead_letters.c)[1:]).order_by(dead_letters.c.id.desc()).limit(limit)
    return [dict(row) for row in tx.execute(query).mappings()]


def add_sample(tx: Transaction, worker: str, **figures: object) -> None:
    tx.execute(samples.insert().values(at=sa.func.now(), worker=worker, **figures))


def live_workers(tx: Transaction) -> list[dict[str, Any]]:
    """The last sample of each worker that still sends them."""
    query = "SELECT DISTINCT ON (worker) * FROM samples WHERE at > now() - %s ORDER BY worker, at DESC"
    return [dict(row) for row in tx.exec_driver_sql(query, (timedelta(seconds=3 * SAMPLE_SECONDS),)).mappings()]


def history(tx: Transaction, span: timedelta, points: int) -> list[dict[str, Any]]:
    """All workers together, oldest first."""
    step = max(span / points, timedelta(seconds=2 * SAMPLE_SECONDS))
    return [dict(row) for row in tx.exec_driver_sql(_HISTORY, {"span": span, "step": step}).mappings()]


def prune(tx: Transaction) -> None:
    tx.execute(samples.delete().where(samples.c.at < sa.func.now() - timedelta(days=1)))
    newest = sa.select(sa.func.max(dead_letters.c.id)).scalar_subquery()
    tx.execute(dead_letters.delete().where(dead_letters.c.id <= newest - _DEAD_LETTERS_KEPT))
