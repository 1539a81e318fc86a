import subprocess

import pytest
from confluent_kafka import Consumer, KafkaError, Producer
from confluent_kafka.admin import AdminClient, NewTopic

from streamrec.local.kafka import kafka_tool, write_properties
from tests.local.secure import secure_kafka
from tests.local.waiting import eventually


@pytest.fixture(scope="module")
def broker(tmp_path_factory):
    with secure_kafka(tmp_path_factory.mktemp("kafka") / "a b,é\\", num_partitions=2) as broker:
        yield broker


def plain(broker):
    return {"bootstrap.servers": broker.server.brokers}


def create_topic(broker, name):
    admin = AdminClient(plain(broker))
    admin.create_topics([NewTopic(name)])[name].result()
    return eventually(lambda: admin.list_topics().topics.get(name))


def produce(properties, topic, value):
    """The error, if there was one."""
    errors = []
    producer = Producer(properties)
    producer.produce(topic, value, partition=0, on_delivery=lambda error, _: errors.append(error))
    producer.flush(60)
    return errors[0]


def first_record(broker, topic):
    quick = {"group.id": topic, "session.timeout.ms": 1000, "heartbeat.interval.ms": 100}
    consumer = Consumer(plain(broker) | quick | {"auto.offset.reset": "earliest", "isolation.level": "read_committed"})
    consumer.subscribe([topic])
    try:
        return consumer.poll(60).value()
    finally:
        consumer.close()


def test_it_takes_properties_and_creates_no_topic_unasked(broker):
    producer = Producer(plain(broker))
    assert producer.list_topics("unasked", timeout=30).topics["unasked"].error
    assert len(create_topic(broker, "asked").partitions) == 2
    assert "unasked" not in producer.list_topics(timeout=30).topics


def test_transactions_and_short_sessions_work(broker):
    create_topic(broker, "transactional")
    producer = Producer(plain(broker) | {"transactional.id": "test"})
    producer.init_transactions(60)
    for value, end in (b"aborted", producer.abort_transaction), (b"committed", producer.commit_transaction):
        producer.begin_transaction()
        producer.produce("transactional", value, partition=0)
        producer.flush(60)
        end(60)
    assert first_record(broker, "transactional") == b"committed"


def test_records_outlive_a_kill(broker):
    create_topic(broker, "kept")
    assert produce(plain(broker), "kept", b"before") is None
    address = broker.server.brokers
    broker.server.kill()
    assert not broker.server.running
    broker.server.start()
    assert (broker.server.brokers, first_record(broker, "kept")) == (address, b"before")


def test_a_secure_user_has_only_granted_rights_in_python_and_in_java(broker, tmp_path):
    create_topic(broker, "guarded")
    secure = {"bootstrap.servers": broker.brokers} | broker.client_properties()
    assert produce(secure, "guarded", b"refused").code() == KafkaError.TOPIC_AUTHORIZATION_FAILED

    broker.allow("topic", "guarded", "READ", "WRITE")
    broker.allow("group", "console-", "READ", prefixed=True)
    assert produce(secure, "guarded", b"allowed") is None

    write_properties(tmp_path / "client.properties", broker.java_properties())
    console = [*kafka_tool("consumer.ConsoleConsumer"), "--bootstrap-server", broker.brokers, "--topic", "guarded"]
    options = ["--command-config", tmp_path / "client.properties", "--from-beginning", "--max-messages", "1"]
    assert subprocess.check_output([*console, *options], timeout=120) == b"allowed\n"


def test_a_wrong_password_is_refused(broker):
    errors = []
    wrong = {"bootstrap.servers": broker.brokers, "sasl.password": "another", "error_cb": errors.append}
    producer = Producer(broker.client_properties() | wrong)
    eventually(lambda: producer.poll(0) and errors)
    assert errors[0].code() == KafkaError._AUTHENTICATION
