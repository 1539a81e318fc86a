"""Checking the records of a request's body, and rewriting them for streamrec's own topics."""

import codecs
import uuid
from collections import Counter
from dataclasses import dataclass, field
from typing import NamedTuple

import msgspec

from streamrec.errors import BadRequestError, StreamrecError
from streamrec.events.batch import Decoded
from streamrec.events.fields.documents import UNREADABLE, too_large
from streamrec.events.retention import unexpired
from streamrec.events.topics.decoder import SENT_HEADER, EventDecoder, ItemDecoder
from streamrec.events.topics.messages import Event, Item
from streamrec.settings.events import EventSettings
from streamrec.settings.sources import HEADER_PREFIX, KEY_PATH, Source

MOST_RECORDS = 10_000
MOST_ROWS = 50_000  # events or items, once each record's list is expanded
HEADERS = [(SENT_HEADER, b"")]  # so that workers do not judge ids by another source's `missing`


@dataclass
class Checked:
    records: list[tuple[bytes, bytes]] = field(default_factory=list)  # keys and values, to produce with HEADERS
    dropped: Counter[str] = field(default_factory=Counter)  # by cause
    warnings: list[str] = field(default_factory=list)


class _Unsent(NamedTuple):
    """A `Record` that is on no topic yet."""

    body: bytes
    position: int
    its_key: bytes | None = None

    def value(self) -> bytes:
        return self.body

    def key(self) -> bytes | None:
        return self.its_key

    def headers(self) -> list[tuple[str, bytes]] | None:
        return HEADERS if self.its_key else None

    def timestamp(self) -> tuple[int, int]:
        return 0, 0

    def topic(self) -> str:
        return ""

    def partition(self) -> int:
        return 0

    def offset(self) -> int:
        return self.position


class BodyChecker:
    """For bodies in the form of `source`. Workers read the records that it gives through `reader`."""

    def __init__(self, source: Source, reader: Source, settings: EventSettings) -> None:
        for name in source.fields:
            paths = source.paths(name)
            if paths and all(path == KEY_PATH or path.startswith(HEADER_PREFIX) for path in paths):
                raise BadRequestError(f"this source reads {name} from {paths[0]}, which only a Kafka record has")
        decoder = ItemDecoder if source.kind == "items" else EventDecoder
        self._decoder, self._reader, self._settings = decoder(source, settings), reader, settings
        self._workers_decoder = decoder(reader, settings) if reader.topic else None

    def check(self, body: bytes, now: int) -> Checked:
        """Raises BadRequestError if any record is bad. `now`, in µs, is the time of events that have none."""
        records, checked, pieces = _split(body), Checked(), list[Decoded]()
        if not records:
            return checked
        if isinstance(self._decoder, ItemDecoder):
            items = self._decoder.decode(records)
            self._add(checked, pieces, items)
            messages: list[tuple] = [(item.item_id, item) for item in Item.of_rows(items.rows)]
        else:
            messages = []
            # An event with neither id nor time is known by its place, and that by this request.
            for decoded, events in self._decoder.pieces(records, uuid.uuid4().hex, now):
                self._add(checked, pieces, decoded)
                messages += [(event.user_id, event) for event in Event.of_rows(events)]
            known = {*self._settings.counted_weights, *self._settings.unlogged_types}
            unweighted = {event.type for _, event in messages} - known
            checked.warnings += [f"the type {kind} has no weight, so workers drop it" for kind in sorted(unweighted)]
            if old := sum(len(piece.rows) - len(unexpired(piece.rows, self._settings, now)) for piece in pieces):
                checked.warnings.append(f"workers drop events older than events.retention_days: {old:,} of these")
        checked.records = [(key.encode(), msgspec.json.encode(message)) for key, message in messages]
        for piece in pieces[1:]:
            pieces[0].extend(piece)
        self._require_same_meaning(checked, pieces[0], now)
        return checked

    @staticmethod
    def _add(checked: Checked, pieces: list[Decoded], decoded: Decoded) -> None:
        if decoded.rejected:
            position, reason = min(decoded.rejected)
            raise BadRequestError(f"record {position}: {reason}; nothing was sent")
        pieces.append(decoded)
        if sum(piece.valid for piece in pieces) > MOST_ROWS:
            raise BadRequestError(f"the records' lists hold more than {MOST_ROWS:,} elements; nothing was sent")
        checked.dropped += decoded.dropped
        checked.warnings += decoded.unread_fields

    def _require_same_meaning(self, checked: Checked, meant: Decoded, now: int) -> None:
        for key, value in checked.records:
            if len(value) > self._settings.max_bytes:
                raise BadRequestError(f"{key.decode()}: in streamrec's form, {too_large(self._settings.max_bytes)}")
        if (decoder := self._workers_decoder) is None or not checked.records:
            return
        records = [_Unsent(value, at, key) for at, (key, value) in enumerate(checked.records)]
        read = decoder.decode(records) if isinstance(decoder, ItemDecoder) else decoder.decode(records, "", now)
        same = all(getattr(read, name).equals(getattr(meant, name)) for name in ("rows", "aliases", "impressions"))
        if self._reader.format != "json" or not same:
            raise StreamrecError(
                f"workers read {self._reader.topic} through a source, which would misread these records; "
                f"set kafka.{self._reader.kind}_topic to another topic, and run `streamrec migrate`"
            )


def _split(body: bytes) -> list[_Unsent]:
    body = body.removeprefix(codecs.BOM_UTF8).strip()
    if not body.startswith(b"["):
        return [_Unsent(body, 0)]
    try:
        values = msgspec.json.decode(body, type=list[msgspec.Raw])
    except UNREADABLE as error:
        raise BadRequestError(f"body: {error}") from None
    if len(values) > MOST_RECORDS:
        raise BadRequestError(f"a list holds at most {MOST_RECORDS:,} records; nothing was sent")
    return [_Unsent(bytes(value), position) for position, value in enumerate(values)]
