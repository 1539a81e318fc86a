"""Workers on topics in a company's own formats."""

import json
import tomllib
from pathlib import Path

from confluent_kafka.schema_registry import SchemaRegistryClient
from confluent_kafka.schema_registry.avro import AvroSerializer
from confluent_kafka.serialization import MessageField, SerializationContext

from tests.events.topics.registry_server import LocalRegistry
from tests.logs import click

SEGMENT = Path(__file__).parents[2] / "examples/sources/segment.toml"


def test_one_user_on_a_segment_topic_and_on_streamrecs_own(system):
    topic = f"{system.settings.namespace}.segment"
    system.create_topic(topic)
    system.configure(sources={"segment": tomllib.loads(SEGMENT.read_text())["sources"]["segment"] | {"topic": topic}})
    viewed = {"type": "track", "event": "Product Viewed", "userId": "u", "messageId": "m1"}
    viewed |= {"properties": {"product_id": 7}, "timestamp": "2026-03-01T12:00:00Z"}
    system.worker()
    system.send([{"type": "identify", "userId": "u"}, viewed], topic, keyed=False)
    system.send([click("u", "7", event_id="m1"), click("u", "8")])
    system.eventually(lambda: system.sql("SELECT sum(next_offset) FROM offsets") == [(4,)])
    system.await_lists({"u": 2})
    assert system.dead_letters() == []


def test_a_registry_outage_is_retried_and_never_dead_lettered(system, tmp_path):
    fields = [{"name": name, "type": "string"} for name in ("user_id", "item_id")]
    schema, topic = json.dumps({"type": "record", "name": "Click", "fields": fields}), system.topics.events

    def serialized(registry):
        serializer = AvroSerializer(SchemaRegistryClient({"url": registry.url}), schema)
        return serializer(click("u", "i"), SerializationContext(topic, MessageField.VALUE))

    with LocalRegistry(tmp_path / "registry") as registry:
        system.configure(sources={"avro": {"topic": topic, "format": "avro"}}, registry={"url": registry.url})
        record = serialized(registry)
        registry.kill()
        system.send([record])
        worker = system.worker()
        system.eventually(lambda: "registry" in (worker.health.not_ready or "").lower())
        system.stop_threads()
        registry.start()  # empty, as this one keeps schemas in memory
        assert serialized(registry) == record
        system.worker()
        system.await_lists({"u": 1})
    assert system.dead_letters() == []
