"""Kafka records without a broker, and short ways to decode them."""

import json
from datetime import UTC, datetime

import polars as pl
from confluent_kafka import Message

from streamrec.events.files.reader import read_events
from streamrec.events.topics.decoder import EventDecoder, ItemDecoder
from streamrec.settings.events import EventSettings
from streamrec.settings.sources import ITEM_SOURCE, Source

SETTINGS = EventSettings()


def microseconds(*fields):
    return round(datetime(*fields, tzinfo=UTC).timestamp() * 1e6)


NOW = microseconds(2025, 6, 1)
NOON = microseconds(2025, 3, 14, 12)
RECORD_TIME = microseconds(2025, 5, 1)


def event(**fields):
    return {"user_id": "u1", "item_id": "t9", **fields}


def record(value, offset=0, **parts):
    value = json.dumps(value).encode() if isinstance(value, dict) else value
    parts = {"topic": "events", "partition": 0, "timestamp": (1, RECORD_TIME // 1000), **parts}
    return Message(value=value, offset=offset, **parts)


def as_messages(values):
    return [value if isinstance(value, Message) else record(value, n) for n, value in enumerate(values)]


def decode(*values, source=None, deserialize=None, topic_id="topic"):
    return EventDecoder(source or Source(), SETTINGS, deserialize).decode(as_messages(values), topic_id, NOW)


def decode_items(messages, settings):
    return ItemDecoder(ITEM_SOURCE, settings).decode(messages)


def read(path, **source):
    """A file's rows, and its rejections as {line: reason}."""
    chunks = list(read_events(path, Source(**source), SETTINGS))
    rows = pl.concat([chunk.rows for chunk in chunks])
    return rows, {line: reason for chunk in chunks for line, reason in chunk.rejected}
