from concurrent.futures import Future
from contextlib import ExitStack

from confluent_kafka import KafkaError, KafkaException
from confluent_kafka.admin import NewTopic

from streamrec.local.kafka import LocalKafka
from streamrec.services.admin.check import check
from tests.system import System


class ExtraBroker(LocalKafka):
    def __init__(self, folder, node, controller):
        voters = f"1@127.0.0.1:{(controller.folder / 'controller.port').read_text()}"
        properties = {"process_roles": "broker", "node_id": node, "controller_quorum_voters": voters}
        super().__init__(folder, cluster_id=controller._cluster_id, **properties)

    def _set_up(self):
        self._overrides["listeners"] = f"PLAINTEXT://127.0.0.1:{self._port('broker')}"
        super()._set_up()


def problems(system):
    return {finding.subject: finding.problem for finding in check(system.deployment) if finding.problem}


def replication(system):
    """The pairs of replicas and min.insync.replicas among streamrec's topics, as Kafka reports them."""
    system.eventually(lambda: len(system.deployment.cluster.describe(system.topics)) == 4)
    topics = system.admin.list_topics(timeout=30).topics
    return {
        (len(partition.replicas), int(system.deployment.cluster.config(name)["min.insync.replicas"]))
        for name in system.topics
        for partition in topics[name].partitions.values()
    }


def test_topics_get_up_to_three_replicas_and_check_names_weak_ones(servers, tmp_path):
    with ExitStack() as stack:
        first, systems = stack.enter_context(LocalKafka(tmp_path / "1")), []
        addresses = servers.environment | {"STREAMREC_KAFKA_BROKERS": first.brokers}
        stack.callback(first.kill)
        for brokers, expected in {1: (1, 1), 2: (2, 1), 3: (3, 2)}.items():
            if brokers > 1:
                stack.callback(stack.enter_context(ExtraBroker(tmp_path / f"{brokers}", brokers, first)).kill)
            system = stack.enter_context(System(addresses, tmp_path, migrate=False))
            system.eventually(lambda s=system, n=brokers: len(s.admin.list_topics(timeout=30).brokers) == n)
            system.deployment.migrate()
            system.eventually(lambda s=system: len(s.admin.list_topics(timeout=30).topics.keys() & set(s.topics)) == 4)
            assert replication(system) == {expected}
            systems.append(system)

        assert not problems(system)
        weak = problems(systems[0])
        assert weak.keys() == {f"topic {name}" for name in systems[0].topics}
        assert all("replication factor of 1" in problem and "raise it to 3" in problem for problem in weak.values())
        system.admin.create_topics([NewTopic("clicks", 2, 3)])["clicks"].result(30)
        system.configure(sources={"clicks": {"topic": "clicks"}})
        system.eventually(lambda: "min.insync.replicas=1" in problems(system).get("topic clicks", ""))


def test_a_service_that_decides_replication_itself_still_gets_its_topics(make_system, monkeypatch):
    system = make_system(migrate=False)
    admin = system.deployment.cluster._admin
    create = admin.create_topics

    def with_policy(topics, **options):
        if "min.insync.replicas" not in topics[0].config:
            return create(topics, **options)
        refusal = Future()
        refusal.set_exception(KafkaException(KafkaError(KafkaError.POLICY_VIOLATION)))
        return {topic.topic: refusal for topic in topics}

    monkeypatch.setattr(admin, "create_topics", with_policy)
    assert system.deployment.migrate() == list(system.topics)
    assert not problems(system)


def test_migrate_returns_only_when_a_broker_knows_the_topics(make_system, monkeypatch):
    system = make_system(migrate=False)
    cluster, stale_answers = system.deployment.cluster, [{}] * 5
    describe = cluster.describe
    monkeypatch.setattr(cluster, "describe", lambda names: stale_answers.pop() if stale_answers else describe(names))
    system.deployment.migrate()
    assert cluster.require(*system.topics).keys() == set(system.topics)
