"""One streamrec installation, reached through its settings."""

from contextlib import closing
from functools import cached_property
from typing import Self

from streamrec.settings import Settings
from streamrec.store import migrate
from streamrec.store.database import Database
lazy from streamrec.broker.topics import Cluster


class Deployment:
    """Connects on first use, so a command that needs only one server works while the other is down."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *failure: object) -> None:
        if "database" in vars(self):
            self.database.close()

    @cached_property
    def database(self) -> Database:
        database = Database(self.settings)
        try:
            migrate.require_current(database)
        except BaseException:
            database.close()
            raise
        return database

    @cached_property
    def cluster(self) -> Cluster:
        cluster = Cluster(self.settings)
        cluster.require_reachable()
        return cluster

    def migrate(self, topics: bool = True) -> list[str]:
        """Create or upgrade the schema, create the topics that are missing, and return their names."""
        with closing(Database(self.settings)) as database:
            migrate.upgrade(database, self.settings.events)
        return self.cluster.create_topics() if topics else []
