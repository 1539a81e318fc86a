"""Avro and Protobuf through Schema Registry."""

from streamrec.errors import StreamrecError
from streamrec.events.decoder import Deserializer
from streamrec.settings.sources import RegistrySettings, Source


def deserializer_for(source: Source, settings: RegistrySettings) -> Deserializer | None:
    """How to read the source's records; None for JSON."""
    if source.format == "json":
        return None
    raise StreamrecError(f"{source.format} is not supported yet")
