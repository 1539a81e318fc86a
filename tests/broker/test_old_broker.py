"""Kafka 2.7, the last release without topic ids."""

from streamrec.local.java import java_command
from streamrec.local.kafka import LocalKafka, write_properties
from streamrec.local.process import Guarded
from streamrec.services.admin.check import check
from tests.logs import click
from tests.system import System


class OldKafka(LocalKafka):
    def _set_up(self):
        self._java = java_command("org.apache.kafka:kafka_2.13:2.7.2")
        self.brokers, port = f"127.0.0.1:{self._port('broker')}", self._port("zookeeper")
        zookeeper = {"dataDir": "zookeeper", "clientPortAddress": "127.0.0.1", "clientPort": port}
        write_properties(self.folder / "zookeeper.properties", zookeeper | {"admin.enableServer": "false"})
        broker = {"zookeeper.connect": f"127.0.0.1:{port}", "listeners": f"PLAINTEXT://{self.brokers}"}
        small = {"offsets.topic.replication.factor": 1, "offsets.topic.num.partitions": 1, "log.dirs": "data"}
        quick = {"group.min.session.timeout.ms": 1000, "group.initial.rebalance.delay.ms": 0}
        write_properties(self.folder / "server.properties", broker | small | quick)

    def _launch(self, log):
        zookeeper = '"$@" org.apache.zookeeper.server.ZooKeeperServerMain zookeeper.properties'
        script = f'{zookeeper} & "$@" kafka.Kafka server.properties; kill $!'
        return Guarded(["sh", "-c", script, "sh", *self._java], self._lock, stdout=log, cwd=self.folder)

    stop = LocalKafka.kill  # which ends both programs


def test_check_calls_a_broker_without_topic_ids_unsupported_and_a_worker_warns(servers, tmp_path, caplog):
    with (
        OldKafka(tmp_path / "kafka") as kafka,
        System(servers.environment | {"STREAMREC_KAFKA_BROKERS": kafka.brokers}, tmp_path) as system,
    ):
        system.worker()
        system.send([click("u", "i")])
        system.await_lists({"u": 1})
        assert "no_topic_ids" in caplog.text
        problems = {finding.subject: finding.problem for finding in check(system.deployment) if finding.problem}
        assert problems.keys() == {f"topic {name}" for name in system.topics}
        assert all("no topic id, which is unsupported" in problem for problem in problems.values())
