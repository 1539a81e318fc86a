"""Connections to Kafka stop answering without being closed. No single call may fail for that, or wait for a minute."""

from contextlib import closing

import pytest

from streamrec.broker.publisher import Publisher
from streamrec.broker.reader import TopicReader
from streamrec.local.kafka import LocalKafka
from tests.faults.proxy import Proxy
from tests.system import System


class RelayedKafka(LocalKafka):
    def _set_up(self):
        self.proxy = Proxy(self._port("broker"))
        self._overrides["advertised.listeners"] = f"PLAINTEXT://127.0.0.1:{self.proxy.port()}"
        super()._set_up()

    stop = LocalKafka.kill


@pytest.mark.timeout(300)
def test_each_client_replaces_its_silent_connections(servers, tmp_path):
    with RelayedKafka(tmp_path / "kafka") as kafka, kafka.proxy as proxy:
        addresses = servers.environment | {"STREAMREC_KAFKA_BROKERS": f"127.0.0.1:{proxy.port()}"}
        with System(addresses, tmp_path, worker={"delivery_timeout_seconds": 30}) as system:
            cluster, publisher, topic = system.deployment.cluster, Publisher(system.settings), system.topics.items
            [partition] = cluster.require(topic)[topic].partitions
            with closing(TopicReader(system.settings, {partition: 0})) as reader:
                for value in b"before", b"after":
                    publisher.deliver(topic, [(None, value, None)])
                    assert cluster.describe([topic]).keys() == {topic}
                    records = reader.read_until(cluster.end_offsets([partition]))
                    assert [record.value() for batch in records for record in batch] == [value]
                    proxy.go_silent()
