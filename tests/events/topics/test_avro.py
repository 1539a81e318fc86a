import io
import json

import pytest
from fastavro import schemaless_writer

from streamrec.events.topics import avro
from streamrec.settings.sources import Source
from tests.events.records import decode, event

FIELDS = [{"name": name, "type": "string"} for name in ("user_id", "item_id")]
TYPES = [{"type": "record", "name": name, "namespace": "shop", "fields": FIELDS} for name in ("Click", "Purchase")]


def encoded(name):
    schemaless_writer(payload := io.BytesIO(), TYPES, (name, event()))
    return payload.getvalue()


@pytest.mark.parametrize("by_reference", [True, False])
def test_top_level_union_gives_each_record_and_its_name(by_reference):
    references = {f"shop.{kind['name']}": json.dumps(kind) for kind in TYPES} if by_reference else {}
    read = avro.reader_of(json.dumps(list(references) or TYPES), references)
    values = encoded("shop.Click"), encoded("shop.Purchase")

    def deserialize(record):
        return read(io.BytesIO(record.value()), [])

    rows = decode(*values, source=Source(type="schema:"), deserialize=deserialize).rows
    assert rows.select("user_id", "type").rows() == [("u1", "click"), ("u1", "purchase")]
    [advice] = decode(*values, deserialize=deserialize).unread_fields
    assert 'set type = "schema:"' in advice
