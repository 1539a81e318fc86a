"""Workers on topics in a company's own formats."""

import json
import tomllib
from datetime import UTC, datetime
from pathlib import Path

from confluent_kafka.schema_registry import SchemaRegistryClient
from confluent_kafka.schema_registry.avro import AvroSerializer
from confluent_kafka.serialization import MessageField, SerializationContext

from streamrec.events.files.tally import Tally
from streamrec.progress import no_progress
from streamrec.services.admin.streams import send_file
from streamrec.settings.sources import Source
from tests.events.records import microseconds
from tests.events.topics.registry_server import LocalRegistry
from tests.logs import click

SEGMENT = Path(__file__).parents[3] / "examples/sources/segment.toml"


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


def test_sending_a_file_without_times_again_does_not_bring_an_erased_user_back(system, tmp_path):
    def send():
        send_file(system.deployment, path, Source(), None, Tally(None), no_progress)

    (path := tmp_path / "events.csv").write_text("user_id,item_id,event_id\ngone,a,\ngone,b,e1\nstays,a,\n")
    system.worker()
    send()
    system.await_lists({"gone": 2, "stays": 1})
    system.cli("erase", "gone")
    send()
    system.eventually(lambda: system.sql("SELECT sum(next_offset) FROM offsets") == [(6,)])
    assert system.sql("SELECT id FROM users") == [("stays",)]
    system.send([{"user_id": "gone", "item_id": "c"}])  # a new event, dated by its record
    system.await_lists({"gone": 1, "stays": 1})


def test_each_product_of_an_order_counts_once(system):
    topic, example = f"{system.settings.namespace}.segment", SEGMENT.with_stem("segment-orders").read_text()
    system.create_topic(topic)
    system.configure(sources={"segment": tomllib.loads(example)["sources"]["segment"] | {"topic": topic}})
    order = {"type": "track", "event": "Order Completed", "userId": "u", "messageId": "m1"}
    order |= {"properties": {"products": [{"sku": "a"}, {"sku": "b"}, {"sku": "c", "quantity": -1}]}}
    system.worker()
    system.send([order, order], topic, keyed=False)
    system.eventually(lambda: system.sql("SELECT sum(next_offset) FROM offsets") == [(2,)])
    system.await_lists({"u": 2})
    assert len(system.dead_letters()) == 2


def test_cloudevents_and_debezium_examples_on_their_topics(system):
    def example(file, name):
        system.create_topic(topic := f"{system.settings.namespace}.{file}")
        return tomllib.loads(SEGMENT.with_stem(file).read_text())["sources"][name] | {"topic": topic}

    cloud, rows = example("cloudevents", "binary"), example("debezium", "orders") | {"timezone": "Asia/Tokyo"}
    system.configure(sources={"cloud": cloud, "rows": rows})
    system.worker()
    viewed = {"ce_id": "1", "ce_subject": "a", "ce_type": "com.example.item.viewed", "ce_time": "2025-03-14T12:00:00Z"}
    for source in ("/web", "/app", "/web"):
        system.send([{"user": "u"}], cloud["topic"], headers=viewed | {"ce_source": source})
    line = {"id": 1, "customer_id": "u", "product_id": "a", "created_at": microseconds(2025, 3, 14, 21)}
    system.send([{"op": "c", "after": line}], rows["topic"])
    system.eventually(lambda: system.sql("SELECT sum(next_offset) FROM offsets") == [(4,)])
    assert system.sql("SELECT at FROM events") == [(datetime(2025, 3, 14, 12, tzinfo=UTC),)] * 3


def test_a_missing_id_that_is_already_stored_can_be_read_and_erased(make_system):
    system = make_system(events={"missing": []})
    system.load([click("undefined", "a"), click("u", "a")])
    system.configure(events={"missing": ["undefined"]})
    assert system.load([click("undefined", "b")]) == {"no user": 1}
    assert system.cli_json("recommend", "undefined")["event_count"] == 1
    system.cli("erase", "undefined")
    assert system.sql("SELECT id FROM users") == [("u",)]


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
