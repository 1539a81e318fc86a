"""No input raises, and no record's fate depends on its neighbours."""

import json
from contextlib import suppress

import msgspec
import polars as pl
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from streamrec.errors import StreamrecError
from streamrec.events.batch import EVENT_COLUMNS, ITEM_COLUMNS
from streamrec.events.files.reader import holds_items, read_events, read_items
from streamrec.events.terms import IGNORED, NO_USER, NO_WEIGHT
from streamrec.events.topics.messages import Item
from streamrec.settings.sources import EVENT_FIELDS, ITEM_FIELDS, Source
from tests.events.records import NOON, SETTINGS, as_messages, decode, decode_items, event

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=100, suppress_health_check=HealthCheck)

times = st.builds(
    "{}{}{}{}{}".format,
    st.sampled_from(["2025-03-14", "2024-02-30", "25-03-14", "0000-01-01", "9999-12-31", "14/03/2025", "2025-3-4"]),
    st.sampled_from("T "),
    st.sampled_from(["12:00:00", "23:59:60", "24:00:00", "1:2:3", "12:61:00", "01:30:00"]),
    st.sampled_from(["", ".", ".5", ".123", ".123456", ".1234567891"]),
    st.sampled_from(["", "Z", " UTC", "+01:00", "-0530", "+25:00", "+01", " +01:00"]),
)
scalars = st.one_of(
    *[
        st.none(),
        st.booleans(),
        st.integers(),
        st.floats(),
        times,
        st.sampled_from([NOON, NOON / 1e6, 2**63, 20250314]),
    ],
    *[st.text(st.characters(exclude_categories=()), max_size=5), st.text("0123456789.,e-+ ", max_size=12)],
)
anything = st.recursive(scalars, lambda inner: st.lists(inner) | st.dictionaries(st.just("id"), inner), max_leaves=3)
fields = st.sampled_from([*EVENT_FIELDS, "streamrec_copy", *ITEM_FIELDS])
documents = st.dictionaries(fields, anything, max_size=2).map(lambda changes: json.dumps(event() | changes).encode())
spliced = st.builds(
    lambda text, at, junk: text[:at] + junk + text[at + 1 :], documents, st.integers(0, 60), st.binary()
)
values = st.one_of(documents, documents, spliced, st.binary(), st.none())
sources = st.sampled_from(
    [
        Source(),
        Source(
            user_id=["user_id.id", "user_id", "key:"],
            item_id=["item_id.0", "header:item", "item_id"],
            ignore={"title": "*"},
            constants={"value": 2},
            timezone="Europe/London",
            time_unit="us",
            played_unit="s",
        ),
    ]
)


def assert_independent(batch, source):
    records = as_messages(batch)
    together, alone = decode(*records, source=source), [decode(record, source=source) for record in records]
    assert together.rows.schema == EVENT_COLUMNS
    assert together.rows.equals(pl.concat([one.rows for one in alone]))
    assert [index for index, _ in together.rejected] == [index for index, one in enumerate(alone) if one.rejected]
    assert len(together.rows) + len(together.rejected) + together.dropped.total() == len(batch)
    assert together.rows.null_count().sum_horizontal().item() == 0
    assert together.rows["value"].is_between(0, 1e6).all()
    assert together.dropped.keys() <= {NO_USER, IGNORED, NO_WEIGHT}
    assert all(reason.isprintable() and 0 < len(reason) <= 240 for _, reason in together.rejected)


@seeded
@given(st.lists(values, min_size=1, max_size=6), sources)
def test_any_records_decode_as_they_would_alone(batch, source):
    assert_independent(batch, source)


@seeded
@given(st.lists(times, min_size=2, max_size=4), st.sampled_from(["UTC", "Europe/London"]))
def test_quick_and_general_time_parsers_agree(written, zone):
    assert_independent([event(timestamp=time) for time in written], Source(timezone=zone))


@seeded
@given(st.lists(values, max_size=6))
def test_any_item_records_are_accounted_for(batch):
    decoded = decode_items(as_messages(batch), SETTINGS)
    assert decoded.rows.schema == ITEM_COLUMNS
    assert len(decoded.rows) + len(decoded.rejected) == len(batch)


@seeded
@given(st.dictionaries(st.text(st.characters(exclude_categories=()), max_size=3), anything, max_size=3), times)
def test_any_item_that_is_accepted_can_be_stored_and_sent_again(attributes, until):
    given = {"item_id": "a", "attributes": attributes, "available_until": until}
    rows = decode_items(as_messages([given]), SETTINGS).rows
    for text in rows["attributes"].drop_nulls():
        assert "\\u0000" not in json.dumps(json.loads(text), allow_nan=False).replace("\\\\", "")
    assert decode_items(as_messages(map(msgspec.json.encode, Item.of_rows(rows))), SETTINGS).rows.equals(rows)


@seeded
@given(
    st.sampled_from([b"", b"user_id,item_id,value\n", b"item_id\n", b"item_id;title\n", b'{"item_id":1}\n', b"PAR1"]),
    st.lists(st.sampled_from([b",", b";", b'"', b"\n", b"\r", b"a", b"1", b" ", b"\0", b"\xff", b"\t", b"u,t,1\n"])),
)
def test_any_file_is_read_or_explained(tmp_path, head, pieces):
    path = tmp_path / "file"
    path.write_bytes(head + b"".join(pieces))
    for chunks in (read_events(path, Source(), SETTINGS), read_items(path, SETTINGS)):
        with suppress(StreamrecError):
            holds_items(path)
            for chunk in chunks:
                assert chunk.rows.schema in (EVENT_COLUMNS, ITEM_COLUMNS)
                assert len(chunk.rejected_text) == len(chunk.rejected)
