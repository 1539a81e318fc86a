import json
from datetime import UTC, datetime
from pathlib import Path

import msgspec
import pytest
from jsonschema import Draft202012Validator

from streamrec.events.schemas import schema_files
from streamrec.events.topics.messages import MAX_ORIGINAL_BYTES, DeadLetter, RecommendationList, ScoredItem
from tests.events.records import NOON, decode, event, record

FOLDER = Path(__file__).parents[2] / "docs/schemas"


def passes(name, message):
    schema = json.loads((FOLDER / f"{name}.json").read_text("utf-8"))
    Draft202012Validator.check_schema(schema)
    return Draft202012Validator(schema).is_valid(json.loads(msgspec.json.encode(message)))


def test_committed_schemas_are_current():
    committed = {path.name: path.read_text("utf-8") for path in FOLDER.iterdir()}
    assert committed == schema_files(), "run: python -m streamrec.events.schemas docs/schemas"


@pytest.mark.parametrize(
    "message",
    [
        *[event(), event(user_id=7, item_id=7.0, extra=[1]), event(user_id=None), event(type=None, value=None)],
        event(type="listen", timestamp="2025-03-14T12:00:00Z", event_id="5f0c", value=1, played_ms=1, duration_ms=2),
        *[event(timestamp=NOON), {"user_id": "u"}, {"item_id": "t"}, event(item_id=""), event(item_id="a\0")],
        *[event(item_id="x" * 257), event(user_id=True), event(value=-1), event(value=1e308), event(played_ms=-1)],
    ],
    ids=lambda message: str(message)[:60],
)
def test_event_schema_agrees_with_the_decoder(message):
    assert passes("event", message) == (not decode(message).rejected)


def test_items_and_lists_pass():
    assert passes("item", {"item_id": "t9", "title": "Blue", "available": True})
    assert not passes("item", {"title": "Blue"})
    made = datetime(2025, 3, 14, tzinfo=UTC)
    assert passes("list", RecommendationList("u1", 1, 0, None, "trending", made, [ScoredItem("t4", 0.83)]))
    assert not passes("list", RecommendationList("u1", 1, 0, 7, "other", made, []))


@pytest.mark.parametrize("value", [None, b"\xff\0", b"x" * 900_000], ids=["null", "binary", "large"])
def test_dead_letter_holds_the_original_bytes_cut_to_fit(value):
    letter = DeadLetter.of(record(value, 41), "why")
    encoded = msgspec.json.encode(letter)
    assert passes("dead-letter", letter)
    assert len(encoded) < 500_000
    assert msgspec.json.decode(encoded, type=DeadLetter).original == (value or b"")[:MAX_ORIGINAL_BYTES]
    assert (letter.offset, letter.truncated) == (41, len(value or b"") > MAX_ORIGINAL_BYTES)
