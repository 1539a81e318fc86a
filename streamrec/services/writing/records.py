"""The output topic's records: stored lists as JSON, and tombstones."""

from collections.abc import Iterator
from typing import NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray

from streamrec.arrays.jit import kernel
from streamrec.arrays.ragged import Ragged
from streamrec.broker.publisher import Headers, Outgoing
from streamrec.events.topics.decoder import Record
from streamrec.services.writing.item_cache import ItemCache
from streamrec.store.database import Transaction
from streamrec.store.erasures import Erasure
from streamrec.store.users import SCORED_ITEM, SLOT_ITEM, Users

REVISION, DEPLOYMENT, ERASED_UNTIL, ERASED_AHEAD = "revision", "deployment", "erased-until", "erased-ahead"

_LIST = (
    b'{"user_id":%b,"slot":"SLOT","revision":%d,"event_count":%d,"model_version":%b,"source":"%b",'
    b'"generated_at":"%bZ","items":[%b]}'
)
_BEFORE_ID = np.frombuffer(b'{"item_id":', np.uint8)
_BEFORE_SCORE = np.frombuffer(b',"score":', np.uint8)
_LONGEST_SCORE = 20
_MINUS, _POINT, _ZERO, _CLOSE, _COMMA = b"-.0},"


class Mark(NamedTuple):
    """What a record on the output topic says of itself, without its value being parsed."""

    user_id: str
    revision: int
    tombstone: bool
    erasure: Erasure | None


def list_records(
    tx: Transaction, users: Users, slot: str, catalog: ItemCache, deployment_id: str
) -> Iterator[Outgoing]:
    """Each user's stored list. Whatever it needs from the database is read before this returns."""
    listed = users.list.entries
    catalog.load_json(tx, listed["item"])
    ends, text = _items_as_json(*users.list.arrays, catalog.spans, catalog.json)
    items, bounds = text.data, ends.tolist()
    # A revision is a time in µs, and a batch shares one.
    revisions = np.unique(users.revision)
    times = np.datetime_as_string(revisions.astype("datetime64[us]"), "ms")
    stamps = {
        r: (str(time).encode(), _headers(r, deployment_id)) for r, time in zip(revisions.tolist(), times, strict=True)
    }
    versions = {v: b"%d" % v if v else b"null" for v in np.unique(users.model_version).tolist()}
    form = _LIST.replace(b"SLOT", slot.encode())
    quote, sources = msgspec.json.encode, (b"trending", b"personal")
    columns = (column.tolist() for column in (users.revision, users.event_count, users.model_version, users.personal))
    return (
        (
            user.encode(),
            form
            % (quote(user), revision, count, versions[version], sources[personal], stamps[revision][0], items[a:b]),
            stamps[revision][1],
        )
        for user, revision, count, version, personal, a, b in zip(users.id, *columns, bounds, bounds[1:], strict=False)
    )


def tombstone(user_id: str, revision: int, deployment_id: str, erasure: Erasure | None = None) -> Outgoing:
    """The record that deletes a user's list."""
    headers = _headers(revision, deployment_id)
    if erasure:
        headers += [(ERASED_UNTIL, b"%d" % erasure.until), (ERASED_AHEAD, erasure.ahead.hex().encode())]
    return user_id.encode(), None, headers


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
    lists = Ragged(np.zeros(2, np.int64), np.empty(0, SCORED_ITEM)).take(np.zeros(1))
    _items_as_json(*lists.arrays, np.zeros((0, 2), np.int64), np.empty(0, np.uint8))
    for kind in np.float32, SLOT_ITEM:
        Ragged(np.zeros(2, np.int64), np.empty(0, kind)).take(np.zeros(1))


def _headers(revision: int, deployment_id: str) -> Headers:
    return [(REVISION, b"%d" % revision), (DEPLOYMENT, deployment_id.encode())]


@kernel
def _items_as_json(starts: NDArray, listed: NDArray, spans: NDArray, ids: NDArray) -> tuple[NDArray, NDArray]:
    """Row u's `{"item_id":…,"score":…}` objects, joined by commas, are `text[ends[u]:ends[u + 1]]`."""
    room = len(listed) * (len(_BEFORE_ID) + len(_BEFORE_SCORE) + _LONGEST_SCORE + 2)
    for entry in listed:
        room += spans[entry["item"], 1]
    ends, text, at = np.zeros(len(starts), np.int64), np.empty(room, np.uint8), 0
    for row in range(len(starts) - 1):
        entries = listed[starts[row] : starts[row + 1]]
        largest = 1e-9
        for entry in entries:
            largest = max(largest, abs(entry["score"]))
        decimals = max(1, min(15, 6 - int(np.floor(np.log10(largest)))))  # seven digits for the largest
        scale = 10.0**decimals
        for entry in entries:
            at = _put(text, at, _BEFORE_ID, 0, len(_BEFORE_ID))
            at = _put(text, at, ids, spans[entry["item"], 0], spans[entry["item"], 1])
            at = _put(text, at, _BEFORE_SCORE, 0, len(_BEFORE_SCORE))
            if entry["score"] < 0:
                text[at], at = _MINUS, at + 1
            at = _put_decimal(text, at, np.uint64(min(1e17, abs(entry["score"]) * scale + 0.5)), decimals)
            text[at], text[at + 1], at = _CLOSE, _COMMA, at + 2
        at -= len(entries) > 0
        ends[row + 1] = at
    return ends, text


@kernel
def _put(text: NDArray, at: int, source: NDArray, start: int, size: int) -> int:
    for offset in range(size):
        text[np.uint64(at + offset)] = source[np.uint64(start + offset)]
    return at + size


@kernel
def _put_decimal(text: NDArray, at: int, units: np.uint64, decimals: int) -> int:
    ten = np.uint64(10)
    digits, bound = 1, ten
    while units >= bound:
        digits, bound = digits + 1, bound * ten
    end = at + max(digits, decimals + 1) + 1
    for place in range(end - 1, at - 1, -1):
        if place == end - 1 - decimals:
            text[np.uint64(place)] = _POINT
        else:
            text[np.uint64(place)] = _ZERO + units % ten
            units //= ten
    return end
