from concurrent.futures import ThreadPoolExecutor

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from streamrec.errors import StreamrecError
from streamrec.store import schema
from tests.logs import clicks


def test_migrations_produce_the_declared_schema(system):
    def this_schema(name, kind, parents):
        return kind != "table" or name != "alembic_version"

    options = {"compare_server_default": True, "include_name": this_schema}
    with system.deployment.database.long_transaction() as tx:
        assert compare_metadata(MigrationContext.configure(tx, opts=options), schema.metadata) == []


def test_migrating_again_changes_nothing(system):
    system.load(clicks(10))
    assert system.deployment.migrate() == []
    assert system.sql("SELECT count(*), (SELECT count(*) FROM state) FROM events") == [(10, 1)]


def test_several_can_migrate_at_once(make_system):
    system = make_system(migrate=False)
    with ThreadPoolExecutor() as pool:
        list(pool.map(system.cli, ["migrate"] * 3))
    assert system.sql("SELECT count(*) FROM state") == [(1,)]


def test_a_newer_schema_is_left_alone(system):
    system.sql("UPDATE alembic_version SET version_num = '9999'")
    with pytest.raises(StreamrecError, match="newer"):
        system.deployment.migrate()


def test_existing_topics_are_left_as_they_are(make_system):
    system = make_system(migrate=False)
    system.create_topic(system.topics.events, 5)
    assert system.deployment.migrate() == list(system.topics[1:])
    assert len(system.deployment.cluster.require(system.topics.events)[system.topics.events].partitions) == 5
    assert system.deployment.cluster.config(system.topics.recommendations)["cleanup.policy"] == "compact"
