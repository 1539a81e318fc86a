"""What became of the records that were read: their recent outcomes by topic, and why some were left out."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import astuple, dataclass
from datetime import timedelta
from typing import Any, Literal, NamedTuple

import sqlalchemy as sa

from streamrec.store.database import Transaction, cursor
from streamrec.store.schema import causes, dead_letters

Kind = Literal["dead letter", "type"]

CAUSES_KEPT = 50  # of each kind and origin, the most frequent; and as many of the latest
_LONGEST_CAUSE = {"dead letter": 240, "type": 80}  # characters
_DEAD_LETTERS_KEPT = 100

_ADD = """
INSERT INTO intake AS old VALUES (%s, date_trunc('minute', now()), %s, %s, %s, %s, %s, %s)
ON CONFLICT (topic, minute, origin) DO UPDATE
SET usable = old.usable + excluded.usable, dropped = old.dropped + excluded.dropped,
    rejected = old.rejected + excluded.rejected, misread = old.misread + excluded.misread,
    advice = coalesce(excluded.advice, old.advice)
"""
_MINUTES = """
SELECT topic, now() - minute, sum(usable)::int8, sum(dropped)::int8, sum(rejected)::int8, sum(misread)::int8,
       max(advice)
FROM intake WHERE minute > now() - interval '1 day' GROUP BY topic, minute ORDER BY topic, minute DESC
"""
_PRUNE_MINUTES = """
DELETE FROM intake USING (SELECT topic, max(minute) FROM intake GROUP BY topic) latest (name, last)
WHERE topic = name AND minute < greatest(last - interval '1 hour', now() - interval '1 day')
"""
_COUNT_CAUSES = """
INSERT INTO causes SELECT %s, %s, name, count, now() FROM unnest(%s::text[], %s::int8[]) given (name, count)
ON CONFLICT (origin, kind, name) DO UPDATE SET count = causes.count + excluded.count, last_at = now()
"""
_PRUNE_CAUSES = """
WITH own AS (SELECT * FROM causes WHERE origin = %(origin)s AND kind = %(kind)s)
DELETE FROM causes WHERE origin = %(origin)s AND kind = %(kind)s
    AND name NOT IN (SELECT name FROM own ORDER BY count DESC LIMIT %(kept)s)
    AND name NOT IN (SELECT name FROM own ORDER BY last_at DESC LIMIT %(kept)s)
"""


@dataclass
class Outcomes:
    """What became of some of one topic's records."""

    usable: int = 0  # events or items, whether or not they were new
    dropped: int = 0  # as ordinary traffic
    rejected: int = 0  # as dead letters
    misread: int = 0  # about how many have a field that looks like one that they lack
    advice: str | None = None  # on that field


class Minute(NamedTuple):
    age: timedelta  # of its start
    outcomes: Outcomes


def add(tx: Transaction, origin: str, by_topic: Mapping[str, Outcomes]) -> None:
    """Count into the present minute. Each writer has its own `origin`, so that none waits for another."""
    for topic, outcomes in sorted(by_topic.items()):
        cursor(tx).execute(_ADD, [topic, origin, *astuple(outcomes)])


def minutes(tx: Transaction) -> dict[str, list[Minute]]:
    """For each topic, the minutes in which it had records, newest first: about its latest hour, within a day."""
    found: dict[str, list[Minute]] = {}
    for topic, age, *outcomes in tx.exec_driver_sql(_MINUTES):
        found.setdefault(topic, []).append(Minute(age, Outcomes(*outcomes)))
    return found


def count_causes(tx: Transaction, origin: str, kind: Kind, counts: Mapping[str, int]) -> None:
    """Producers choose these names, so their length is cut, and those both rare and old are forgotten."""
    shortened = Counter[str]()
    for name, count in counts.items():
        shortened[name[: _LONGEST_CAUSE[kind]]] += count
    if kept := dict(sorted(shortened.most_common(CAUSES_KEPT))):
        cursor(tx).execute(_COUNT_CAUSES, [origin, kind, list(kept), list(kept.values())])
        cursor(tx).execute(_PRUNE_CAUSES, {"origin": origin, "kind": kind, "kept": CAUSES_KEPT})


def cause_totals(tx: Transaction, kind: Kind) -> dict[str, int]:
    """The most frequent first."""
    total = sa.func.sum(causes.c["count"])
    query = sa.select(causes.c.name, total).filter_by(kind=kind).group_by(causes.c.name)
    return {name: int(count) for name, count in tx.execute(query.order_by(total.desc(), causes.c.name))}


def forget_types(tx: Transaction, names: Sequence[str]) -> None:
    if names:
        tx.execute(causes.delete().where(causes.c.kind == "type", causes.c.name.in_(names)))


def note_dead_letters(tx: Transaction, origin: str, letters: Sequence[tuple[str, int, int, str]]) -> None:
    """Keep each one's topic, partition, offset and cause. A cause quotes nothing of its record."""
    if letters:
        names = "topic", "partition", "offset", "reason"
        rows = [dict(zip(names, letter, strict=True)) for letter in letters[-_DEAD_LETTERS_KEPT:]]
        tx.execute(dead_letters.insert(), rows)
        count_causes(tx, origin, "dead letter", Counter(cause for *_, cause in letters))


def recent_dead_letters(tx: Transaction, limit: int) -> list[dict[str, Any]]:
    query = sa.select(*list(dead_letters.c)[1:]).order_by(dead_letters.c.id.desc()).limit(limit)
    return [dict(row) for row in tx.execute(query).mappings()]


def prune(tx: Transaction) -> None:
    tx.exec_driver_sql(_PRUNE_MINUTES)
    newest = sa.select(sa.func.max(dead_letters.c.id)).scalar_subquery()
    tx.execute(dead_letters.delete().where(dead_letters.c.id <= newest - _DEAD_LETTERS_KEPT))
