"""One Apache Kafka node on loopback."""

import secrets
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import IO, NamedTuple

from confluent_kafka import KafkaException
from confluent_kafka.admin import AdminClient

from streamrec.local.java import java_command
from streamrec.local.process import Guarded, run_to_end
from streamrec.local.server import HOST, LocalServer
from streamrec.progress import Progress, no_progress

KAFKA_VERSION = "4.3.1"
SCRAM = "SCRAM-SHA-512"
_LOGGING = "org.slf4j:slf4j-api:2.0.17", "org.slf4j:slf4j-simple:2.0.17"

SINGLE_NODE: dict[str, object] = {
    "process.roles": "broker,controller",
    "node.id": 1,
    "controller.listener.names": "CONTROLLER",
    "auto.create.topics.enable": "false",
    "offsets.topic.num.partitions": 1,
    "offsets.topic.replication.factor": 1,
    "transaction.state.log.num.partitions": 1,
    "transaction.state.log.replication.factor": 1,
    "transaction.state.log.min.isr": 1,
    "group.initial.rebalance.delay.ms": 0,
    "group.min.session.timeout.ms": 1000,
    "num.network.threads": 1,
    "num.io.threads": 2,
    "log.cleaner.dedupe.buffer.size": 16 * 2**20,
    # A killed broker cannot come back until its old session has run out.
    "broker.session.timeout.ms": 4000,
    "broker.heartbeat.interval.ms": 250,
}


class SecureListener(NamedTuple):
    """SCRAM over TLS. Its users start with no rights; the plain listener keeps all, and can grant them."""

    key_and_certificate: Path
    passwords: Mapping[str, str]


def kafka_tool(main_class: str) -> list[str]:
    """The command for one of Kafka's own tools, such as `consumer.ConsoleConsumer`."""
    java = java_command(f"org.apache.kafka:kafka-tools:{KAFKA_VERSION}", *_LOGGING)
    return [*java, "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn", f"org.apache.kafka.tools.{main_class}"]


class LocalKafka(LocalServer):
    """A single-node KRaft cluster. Keywords are broker properties, with underscores for dots: `num_partitions=3`."""

    name = "Kafka"
    brokers: str
    secure_brokers: str
    """Only with a `SecureListener`."""

    def __init__(
        self,
        folder: Path | str,
        *,
        secure: SecureListener | None = None,
        cluster_id: str | None = None,
        progress: Progress = no_progress,
        **broker_properties: object,
    ) -> None:
        super().__init__(folder, progress)
        self._secure = secure
        self._cluster_id = cluster_id or new_cluster_id()
        self._overrides = {key if "." in key else key.replace("_", "."): v for key, v in broker_properties.items()}

    def _set_up(self) -> None:
        self.brokers = f"{HOST}:{self._port('broker')}"
        controller = f"{HOST}:{self._port('controller')}"
        listeners = f"PLAINTEXT://{self.brokers},CONTROLLER://{controller}"
        properties = SINGLE_NODE | {"controller.quorum.voters": f"1@{controller}"}
        if self._secure:
            self.secure_brokers = f"{HOST}:{self._port('secure')}"
            listeners += f",SASL_SSL://{self.secure_brokers}"
            properties |= _security(self._secure)
        self._configure(properties | {"listeners": listeners})

    def _configure(self, properties: dict[str, object]) -> None:
        self._java = java_command(f"org.apache.kafka:kafka_2.13:{KAFKA_VERSION}", *_LOGGING, progress=self._progress)
        properties = properties | {"log.dirs": "data"} | self._overrides
        if not (self.folder / "data").exists():
            self._create_data(properties)
        write_properties(self.folder / "server.properties", properties)

    def _create_data(self, properties: dict[str, object]) -> None:
        partial = self.folder / "data.partial"
        shutil.rmtree(partial, ignore_errors=True)
        write_properties(self.folder / "server.properties", properties | {"log.dirs": partial.name})
        command = [*self._java, "kafka.tools.StorageTool", "format", f"--cluster-id={self._cluster_id}"]
        command += ["--config=server.properties"]
        for user, password in self._secure.passwords.items() if self._secure else ():
            command += ["--add-scram", f"{SCRAM}=[name={user},password={password}]"]
        run_to_end("create Kafka's storage", command, self._lock, cwd=self.folder)
        partial.rename(self.folder / "data")

    def _launch(self, log: IO[str]) -> Guarded:
        return Guarded([*self._java, "kafka.Kafka", "server.properties"], self._lock, stdout=log, cwd=self.folder)

    def _answers(self) -> bool:
        return broker_answers(self.brokers)


def new_cluster_id() -> str:
    return secrets.token_urlsafe(16)


def broker_answers(brokers: str) -> bool:
    return brokers_known_to(brokers) > 0


def brokers_known_to(brokers: str) -> int:
    """How many live brokers one of `brokers` lists. 0 if none answers."""
    try:
        return len(AdminClient({"bootstrap.servers": brokers, "log_level": 0}).list_topics(timeout=1).brokers)
    except KafkaException:
        return 0


def write_properties(file: Path, properties: Mapping[str, object]) -> None:
    """Write a Java properties file: Latin-1 text with backslash escapes."""
    lines = "".join(f"{name}={value}\n" for name, value in properties.items())
    file.write_text(lines.replace("\\", "\\\\"), encoding="latin-1", errors="backslashreplace")


def _security(listener: SecureListener) -> dict[str, object]:
    login = "org.apache.kafka.common.security.scram.ScramLoginModule required;"
    return {
        "listener.security.protocol.map": "PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT,SASL_SSL:SASL_SSL",
        "sasl.enabled.mechanisms": SCRAM,
        f"listener.name.sasl_ssl.{SCRAM.lower()}.sasl.jaas.config": login,
        "ssl.keystore.type": "PEM",
        "ssl.keystore.location": listener.key_and_certificate.absolute(),
        "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
        "super.users": "User:ANONYMOUS",
    }
