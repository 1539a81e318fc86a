"""A user's own topic or file, described by settings."""

from streamrec.settings.section import Section


class Source(Section):
    topic: str | None = None
    """The Kafka topic that workers read through this source. Leave it out for a source that only describes files."""


class RegistrySettings(Section):
    url: str | None = None
    """Schema Registry, for Avro and Protobuf sources."""
