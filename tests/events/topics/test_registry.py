import json
import random
import struct
from datetime import UTC, datetime
from decimal import Decimal

import pytest
from confluent_kafka.schema_registry import Schema, SchemaReference, SchemaRegistryClient, topic_subject_name_strategy
from confluent_kafka.schema_registry.avro import AvroSerializer
from confluent_kafka.schema_registry.protobuf import ProtobufSerializer
from confluent_kafka.serialization import MessageField, SerializationContext
from google.protobuf import descriptor_pool, message_factory, text_format, timestamp_pb2
from google.protobuf.descriptor_pb2 import FileDescriptorProto

from streamrec.broker.registry import deserializer_for, require_registry
from streamrec.errors import OutageError, StreamrecError
from streamrec.events.terms import ALWAYS_UNTIL, NO_USER
from streamrec.events.topics.decoder import ItemDecoder
from streamrec.settings.sources import RegistrySettings, Source
from tests.events.records import NOON, SETTINGS, decode, event, record
from tests.events.topics.registry_server import LocalRegistry

AVRO = Source(format="avro", item_id="track.id", timestamp="at")
PROTOBUF = Source(format="protobuf", item_id="track.id", timestamp="at")
AT = datetime.fromtimestamp(NOON / 1e6, UTC)
SAME_IN_JSON = event(user_id=7, type="listen", timestamp=NOON, played_ms=12_000)

TRACK = {"type": "record", "name": "Track", "fields": [{"name": "id", "type": "string"}]}
LISTEN = {"user_id": 7, "track": {"id": "t9"}, "type": "LISTEN", "at": AT, "played_ms": 12_000}

PROTO_SOURCE = """
syntax = "proto3";
package music;
import "google/protobuf/timestamp.proto";
message Track { string id = 1; }
message Listen {
  enum Kind { CLICK = 0; LISTEN = 1; }
  string user_id = 1;
  Track track = 2;
  Kind type = 3;
  google.protobuf.Timestamp at = 4;
  int32 played_ms = 5;
  double value = 6;
}
"""
PROTO_COMPILED = """
name: "listen.proto" package: "music" syntax: "proto3" dependency: "google/protobuf/timestamp.proto"
message_type { name: "Track" field { name: "id" number: 1 type: TYPE_STRING label: LABEL_OPTIONAL } }
message_type {
  name: "Listen"
  enum_type { name: "Kind" value { name: "CLICK" number: 0 } value { name: "LISTEN" number: 1 } }
  field { name: "user_id" number: 1 type: TYPE_STRING label: LABEL_OPTIONAL }
  field { name: "track" number: 2 type: TYPE_MESSAGE type_name: ".music.Track" label: LABEL_OPTIONAL }
  field { name: "type" number: 3 type: TYPE_ENUM type_name: ".music.Listen.Kind" label: LABEL_OPTIONAL }
  field { name: "at" number: 4 type: TYPE_MESSAGE type_name: ".google.protobuf.Timestamp" label: LABEL_OPTIONAL }
  field { name: "played_ms" number: 5 type: TYPE_INT32 label: LABEL_OPTIONAL }
  field { name: "value" number: 6 type: TYPE_DOUBLE label: LABEL_OPTIONAL }
}
"""


def avro_schema(*extra_fields, track=TRACK):
    fields = [
        {"name": "user_id", "type": ["null", "long"]},
        {"name": "track", "type": track},
        {"name": "type", "type": {"type": "enum", "name": "Kind", "symbols": ["CLICK", "LISTEN"]}},
        {"name": "at", "type": {"type": "long", "logicalType": "timestamp-millis"}},
        {"name": "played_ms", "type": "int"},
    ]
    return json.dumps({"type": "record", "name": "Listen", "fields": [*fields, *extra_fields]})


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with LocalRegistry(tmp_path_factory.mktemp("registry")) as server:
        yield server


@pytest.fixture
def client(server):
    server.start()
    return SchemaRegistryClient({"url": server.url})


@pytest.fixture(scope="module")
def listen_class():
    pool = descriptor_pool.DescriptorPool()
    pool.AddSerializedFile(timestamp_pb2.DESCRIPTOR.serialized_pb)
    pool.Add(text_format.Parse(PROTO_COMPILED, FileDescriptorProto()))
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("music.Listen"))


def serialize(serializer, value, topic):
    return serializer(value, SerializationContext(topic, MessageField.VALUE))


def avro(client, value, schema=None):
    serializer = AvroSerializer(
        client, schema or avro_schema(), conf={"subject.name.strategy": topic_subject_name_strategy}
    )
    return serialize(serializer, value, "avro")


def through(url, source, *values):
    return decode(*values, source=source, deserialize=deserializer_for(source, RegistrySettings(url=url)))


def test_avro_gives_the_same_event_as_json_across_schema_versions(server, client):
    newer = avro_schema({"name": "device", "type": "string", "default": ""})
    values = avro(client, LISTEN), avro(client, LISTEN, newer), avro(client, LISTEN | {"user_id": None})
    decoded = through(server.url, AVRO, *values)
    assert decoded.rows.equals(decode(SAME_IN_JSON, SAME_IN_JSON).rows)
    assert (decoded.rejected, decoded.dropped) == ([], {NO_USER: 1})


def items_through(url, source, *messages):
    return ItemDecoder(source, SETTINGS, deserializer_for(source, RegistrySettings(url=url))).decode(messages)


def test_avro_items_have_typed_attributes_and_an_avro_key_names_the_withdrawn(server, client):
    sku, money = (
        {"name": "sku", "type": "long"},
        {"type": "bytes", "logicalType": "decimal", "precision": 6, "scale": 2},
    )
    fields = {"price": money, "tags": {"type": "array", "items": "string"}}
    fields["until"] = {"type": "long", "logicalType": "timestamp-millis"}
    schema = {
        "type": "record",
        "name": "Product",
        "fields": [sku, *({"name": n, "type": t} for n, t in fields.items())],
    }
    product = {"sku": 7, "price": Decimal("9.50"), "tags": ["live"], "until": AT}
    value = serialize(AvroSerializer(client, json.dumps(schema)), product, "products")
    keys = AvroSerializer(client, json.dumps({"type": "record", "name": "Key", "fields": [sku]}))
    key = keys({"sku": 8}, SerializationContext("products", MessageField.KEY))
    paths = {"item_id": "sku", "available_until": "until", "attributes": {"price": "price", "tags": "tags"}}
    source = Source(kind="items", format="avro", **paths)
    decoded = items_through(
        server.url, source, record(value, topic="products"), record(None, topic="products", key=key)
    )
    assert decoded.rows.rows() == [
        ("7", None, None, None, NOON, '{"price":9.5,"tags":["live"]}'),
        ("8", None, False, None, None, None),
    ]


def test_a_protobuf_stock_or_price_of_zero_is_meant_and_a_time_of_zero_is_none(server, client, listen_class):
    value = serialize(ProtobufSerializer(listen_class, client), listen_class(track={"id": "t9"}), "stock")
    paths = {"item_id": "track.id", "available": "played_ms", "available_until": "value", "attributes": {"p": "value"}}
    decoded = items_through(server.url, Source(kind="items", format="protobuf", **paths), record(value, topic="stock"))
    assert decoded.rows.rows() == [("t9", None, False, None, ALWAYS_UNTIL, '{"p":0}')]


def test_schema_id_may_come_in_a_header(server, client):
    framed = avro(client, LISTEN)
    decoded = through(server.url, AVRO, record(framed[5:], headers=[("__value_schema_id", framed[:5])]))
    assert decoded.rows.equals(decode(SAME_IN_JSON).rows)


def test_avro_schema_may_refer_to_another(server, client):
    client.register_schema("track", Schema(json.dumps(TRACK), "AVRO"))
    referring = Schema(avro_schema(track="Track"), "AVRO", [SchemaReference("Track", "track", 1)])
    value = struct.pack(">bI", 0, client.register_schema("referring", referring)) + avro(client, LISTEN)[5:]
    assert through(server.url, AVRO, value).rows.equals(decode(SAME_IN_JSON).rows)


def test_avro_schema_may_be_a_union_of_others(server, client):
    references = [SchemaReference("Track", "track", 1), SchemaReference("Listen", "listen", 1)]
    client.register_schema("track", Schema(json.dumps(TRACK), "AVRO"))
    client.register_schema("listen", Schema(avro_schema(track="Track"), "AVRO", references[:1]))
    union = client.register_schema("union", Schema(json.dumps(["Track", "Listen"]), "AVRO", references))
    second_branch = b"\2"
    value = struct.pack(">bI", 0, union) + second_branch + avro(client, LISTEN)[5:]
    assert through(server.url, AVRO, value).rows.equals(decode(SAME_IN_JSON).rows)


def test_protobuf_gives_the_same_event_as_json(server, client, listen_class):
    serializer = ProtobufSerializer(listen_class, client, {"subject.name.strategy": topic_subject_name_strategy})
    values = [serialize(serializer, listen_class(**LISTEN | {"user_id": user}), "proto") for user in ("7", "")]
    decoded = through(server.url, PROTOBUF, *values)
    assert decoded.rows.equals(decode(SAME_IN_JSON).rows)
    assert (decoded.rejected, decoded.dropped) == ([], {NO_USER: 1})


def test_protobuf_schema_may_be_registered_as_source_as_java_clients_do(server, client, listen_class):
    schema_id = client.register_schema("from-java", Schema(PROTO_SOURCE, "PROTOBUF"))
    second_message = b"\2\2"
    payload = listen_class(**LISTEN | {"user_id": "7"}).SerializeToString()
    decoded = through(server.url, PROTOBUF, struct.pack(">bI", 0, schema_id) + second_message + payload)
    assert decoded.rows.equals(decode(SAME_IN_JSON).rows)


def test_bad_records_are_rejected_and_their_neighbours_kept(server, client):
    good = avro(client, LISTEN)
    other_kind = struct.pack(">bI", 0, client.register_schema("other", Schema(PROTO_SOURCE, "PROTOBUF")))
    unknown = [struct.pack(">bI", 0, schema_id) + good[5:] for schema_id in (999_999, 2**32 - 1)]
    decoded = through(server.url, AVRO, b"{}", good[:8], *unknown, other_kind + good[5:], None, good)
    causes = ["Schema Registry id", "does not fit", "no schema 999999", "no schema", "not valid avro", "no value"]
    assert [cause in reason for cause, (_, reason) in zip(causes, decoded.rejected, strict=True)] == [True] * 6
    assert len(decoded.rows) == 1


def test_damaged_payloads_never_raise(server, client, listen_class):
    serializer = ProtobufSerializer(listen_class, client, {"subject.name.strategy": topic_subject_name_strategy})
    in_protobuf = serialize(serializer, listen_class(**LISTEN | {"user_id": "7"}), "proto")
    rng = random.Random(0)
    for source, good in [(AVRO, avro(client, LISTEN)), (PROTOBUF, in_protobuf)]:
        cuts = [rng.randrange(5, len(good)) for _ in range(500)]
        damaged = [good[:cut] + rng.randbytes(rng.randrange(4)) + good[cut + 1 :] for cut in cuts]
        decoded = through(server.url, source, *damaged)
        assert len(decoded.rows) + len(decoded.rejected) + decoded.dropped.total() == len(damaged)


def test_wrong_address_is_an_outage_although_it_says_not_found(server, client):
    require_registry(RegistrySettings(url=server.url))
    with pytest.raises(OutageError):
        through(f"{server.url}/elsewhere", AVRO, avro(client, LISTEN))


def test_outage_is_never_a_rejection_and_known_schemas_outlast_it(server, client):
    value = avro(client, LISTEN)
    with_password = server.url.replace("//", "//reader:hunter2@")
    warm, cold = (deserializer_for(AVRO, RegistrySettings(url=url)) for url in (server.url, with_password))
    decode(value, source=AVRO, deserialize=warm)
    server.kill()
    with pytest.raises(OutageError, match="Schema Registry did not answer") as outage:
        decode(value, source=AVRO, deserialize=cold)
    assert "hunter2" not in str(outage.value)
    assert len(decode(value, source=AVRO, deserialize=warm).rows) == 1


def test_settings_are_checked_before_any_record():
    assert deserializer_for(Source(), RegistrySettings()) is None
    with pytest.raises(StreamrecError, match=r"registry\.url"):
        deserializer_for(AVRO, RegistrySettings())
    with pytest.raises(StreamrecError, match=r"no\.such"):
        deserializer_for(AVRO, RegistrySettings(url="http://127.0.0.1", properties={"no.such": "1"}))
