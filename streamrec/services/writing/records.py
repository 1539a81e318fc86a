"""The output topic's records: stored lists as JSON, and tombstones."""

from collections.abc import Iterator
from typing import Literal, NamedTuple

import msgspec
import numpy as np

from streamrec.arrays.ragged import Ragged
from streamrec.broker.publisher import Headers, Outgoing
from streamrec.events.topics.decoder import Record
from streamrec.events.topics.messages import RecommendationList, ScoredItem
from streamrec.services.writing.item_cache import ItemCache
from streamrec.store.database import Transaction
from streamrec.store.erasures import Erasure
from streamrec.store.state import State
from streamrec.store.users import SCORED_ITEM, SLOT_ITEM, Users

REVISION, DEPLOYMENT, ERASED_UNTIL, ERASED_AHEAD = "revision", "deployment", "erased-until", "erased-ahead"
REASON = "reason"
MOST_AHEAD = 50_000  # fingerprints of events dated ahead that one account's tombstones can carry

type Reason = Literal["erased", "merged", "expired"]

_SOURCES: tuple[Literal["trending", "personal"], ...] = "trending", "personal"


class Mark(NamedTuple):
    """What a record on the output topic says of itself, without its value being parsed."""

    user_id: str
    revision: int
    tombstone: bool
    erasure: Erasure | None


def list_records(tx: Transaction, users: Users, slot: str, catalog: ItemCache, now: State) -> Iterator[Outgoing]:
    """Each user's stored list. Whatever it needs from the database is read before this returns."""
    entries, bounds = users.list.entries, users.list.starts.tolist()
    ids, scores = catalog.ids(tx, entries["item"]), rounded_scores(Ragged(users.list.starts, entries["score"]))
    # A revision is a time in µs, and a batch shares one.
    revisions = np.unique(users.revision)
    times = np.datetime_as_string(revisions.astype("datetime64[us]"), "ms", "UTC").tolist()
    stamps = {r: (time, _headers(r, now.deployment_id)) for r, time in zip(revisions.tolist(), times, strict=True)}
    columns = (column.tolist() for column in (users.revision, users.event_count, users.model_version, users.personal))

    def records() -> Iterator[Outgoing]:
        items, encode = list(map(ScoredItem, ids, scores, strict=True)), msgspec.json.encode
        experiment = now.experiments.get(slot)
        variants = iter(experiment.variants_of(users.id) if experiment else ())
        for user, revision, count, version, personal, a, b in zip(users.id, *columns, bounds, bounds[1:], strict=False):
            (time, headers), source = stamps[revision], _SOURCES[personal]
            value = RecommendationList(user, revision, count, version or None, source, time, items[a:b], slot)
            if experiment:
                value.experiment, value.variant = experiment.name, next(variants)
            yield user.encode(), encode(value), headers

    return records()


def rounded_scores(lists: Ragged) -> list[float]:
    """To the seven digits that a list's largest has."""
    scores, filled = lists.entries.astype(np.float64), lists.lengths > 0
    largest = np.maximum.reduceat(np.abs(scores), lists.starts[:-1][filled]).clip(1e-9)
    scale = np.repeat(10 ** (6 - np.floor(np.log10(largest))).clip(1, 15), lists.lengths[filled])
    return (np.rint(scores * scale) / scale).tolist()


def tombstone(
    user_id: str, revision: int, deployment_id: str, reason: Reason, erasure: Erasure | None = None
) -> Outgoing:
    """The record that deletes a user's list."""
    headers = [*_headers(revision, deployment_id), (REASON, reason.encode())]
    if erasure:
        ahead = erasure.ahead[-8 * MOST_AHEAD :]  # only several erasures of one id together have more
        headers += [(ERASED_UNTIL, b"%d" % erasure.until), (ERASED_AHEAD, ahead.hex().encode())]
    return user_id.encode(), None, headers


def reason_of(record: Record) -> str:
    """Why a tombstone was sent. Those of the first release do not say, as there was only one reason."""
    return (dict(record.headers() or ()).get(REASON) or b"erased").decode(errors="replace")


def mark_of(record: Record, deployment_id: bytes) -> Mark | None:
    """None for a record that this deployment did not write. An erasure may be older than the deployment's id."""
    headers, key, erasure = dict(record.headers() or ()), record.key(), None
    try:
        user_id, revision = key.decode(), int(headers[REVISION])
        if ERASED_UNTIL in headers and record.value() is None:
            ahead = np.frombuffer(bytes.fromhex(headers.get(ERASED_AHEAD, b"").decode()), "<u8")
            erasure = Erasure(int(headers[ERASED_UNTIL]), ahead.tobytes())
    except AttributeError, KeyError, TypeError, ValueError:
        return None
    if headers.get(DEPLOYMENT, erasure and deployment_id) != deployment_id:
        return None
    if "\0" in user_id or len(user_id) > 256 or not 0 <= revision < 2**62:
        return None
    return Mark(user_id, revision, record.value() is None, erasure)


def warm_up() -> None:
    """Compile the kernels that publishing needs, before any transaction does."""
    for kind in np.float32, SCORED_ITEM, SLOT_ITEM:
        Ragged(np.zeros(2, np.int64), np.empty(0, kind)).take(np.zeros(1))


def _headers(revision: int, deployment_id: str) -> Headers:
    return [(REVISION, b"%d" % revision), (DEPLOYMENT, deployment_id.encode())]
