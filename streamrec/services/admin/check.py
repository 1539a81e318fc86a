"""Saying what is wrong with a set-up, before a service trips over it."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

from streamrec.broker.registry import require_registry
from streamrec.broker.topics import MIN_IN_SYNC, NO_TOPIC_IDS, Topic, in_sync_replicas
from streamrec.errors import StreamrecError
from streamrec.services.queries.idle_rules import idle_rules
from streamrec.services.runtime.deployment import Deployment
from streamrec.services.runtime.schedule import trigger_for
from streamrec.store import migrate, offsets


@dataclass(frozen=True)
class Finding:
    subject: str
    problem: str | None  # None when all is well


def check(deployment: Deployment) -> list[Finding]:
    settings = deployment.settings
    findings = [_attempt("schedule", lambda: trigger_for(settings.scheduler))]
    findings.append(_attempt("Postgres", lambda: _database(deployment)))
    if not findings[-1].problem and any(slot.attributes or slot.pin for slot in settings.all_rules):
        findings.append(_attempt("rules", lambda: _rules(deployment)))
    if settings.registry.url:
        findings.append(_attempt("Schema Registry", lambda: require_registry(settings.registry)))
    findings.append(kafka := _attempt("Kafka", lambda: deployment.cluster))
    if kafka.problem:
        return findings
    found: dict[str, Topic] = {}
    for name in [*settings.input_topics, *settings.list_topics, settings.topics.dead_letters]:
        findings.append(_attempt(f"topic {name}", partial(_topic, deployment, name, found)))
    findings.append(_attempt(f"group {settings.group}", lambda: _lacking({"READ"}, deployment.cluster.group_rights())))
    findings.append(_attempt("partitioning", lambda: _partitioning(deployment, found)))
    return findings


def _attempt(subject: str, test: Callable[[], object]) -> Finding:
    """Run one check, which reports problems by yielding them or by raising."""
    found: list[str] = []
    try:
        if isinstance(problems := test(), Iterator):
            found += problems
    except StreamrecError as error:
        found.append(str(error))
    return Finding(subject, "; ".join(found) or None)


def _database(deployment: Deployment) -> Iterator[str]:
    with deployment.database.transaction() as tx:
        yield from migrate.unfit_for_work(tx)
        yield from dict.fromkeys(at.halted for at in offsets.read(tx).values() if at.halted)


def _rules(deployment: Deployment) -> Iterator[str]:
    with deployment.database.transaction() as tx:
        yield from idle_rules(tx, deployment.settings.all_rules)


def _topic(deployment: Deployment, name: str, found: dict[str, Topic]) -> Iterator[str]:
    settings, cluster = deployment.settings, deployment.cluster
    found |= cluster.describe([name], rights=True)
    if (topic := found.get(name)) is None:
        if name in settings.required_topics:
            yield cluster.why_missing(name)
        return
    holds_lists = name in settings.list_topics
    needed = {"WRITE"} if name == settings.topics.dead_letters else {"READ"}
    yield from _lacking({"READ", "WRITE", "DESCRIBE_CONFIGS"} if holds_lists else needed, topic.rights or None)
    if not topic.has_id:
        yield NO_TOPIC_IDS
    if topic.replicas < (wanted := cluster.wanted_replicas()):
        yield f"has a replication factor of {topic.replicas}, so a lost broker can lose records; raise it to {wanted}"
    readable = "DESCRIBE_CONFIGS" in topic.rights if topic.rights else holds_lists
    config = cluster.config(name) if readable else {}
    if int(config.get(MIN_IN_SYNC) or topic.replicas) < (in_sync := in_sync_replicas(topic.replicas)):
        yield f"has {MIN_IN_SYNC}={config[MIN_IN_SYNC]}, so a lost broker can lose records; set it to {in_sync}"
    if holds_lists and (policy := config.get("cleanup.policy", "compact")) != "compact":
        yield f"has cleanup.policy={policy}, so idle users' lists would expire; set it to compact"


def _lacking(needed: set[str], rights: frozenset[str] | None) -> Iterator[str]:
    """`rights` is None where the cluster does not report them."""
    if rights is not None and (missing := sorted(needed - rights)):
        yield f"streamrec lacks the right to {', '.join(missing)}"


def _partitioning(deployment: Deployment, found: dict[str, Topic]) -> Iterator[str]:
    """`migrate` makes the default topic even for those who only use their own, so it counts once it is used."""
    settings = deployment.settings
    topics = [
        topic
        for topic in found.values()
        if topic.name in settings.event_topics
        and (topic.name in settings.required_topics or any(deployment.cluster.end_offsets(topic.partitions).values()))
    ]
    if len({len(topic.partitions) for topic in topics}) > 1:
        counts = ", ".join(f"{topic.name} has {len(topic.partitions)}" for topic in topics)
        yield f"event topics are not co-partitioned ({counts}), so workers will wait on each other's users"
