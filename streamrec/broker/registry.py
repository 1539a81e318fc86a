"""Avro and Protobuf through Schema Registry. Each record is read with the schema that it was written with."""

import io
import re
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from importlib import import_module
from importlib.util import find_spec
from typing import Any
from urllib.parse import unquote

from streamrec.errors import OutageError, StreamrecError
from streamrec.events.fields.verdicts import printable
from streamrec.events.topics.decoder import Deserializer, Record
from streamrec.redaction import redacted
from streamrec.settings.sources import RegistrySettings, Source

# The caller retries an outage, and must not be kept from Kafka for long.
_CLIENT_DEFAULTS = {"timeout": "5", "max.retries": "0"}
_NUMERIC_PROPERTY = re.compile(r"timeout|max\.retries|cache\.capacity|.*\.(?:ms|sec)")
_REMEMBER_FAULT_SECONDS = 10

# Reads a payload, given the position of its message in a Protobuf schema.
Reader = Callable[[io.BytesIO, list[int]], object]


def deserializer_for(source: Source, settings: RegistrySettings) -> Deserializer | None:
    """Return a function that decodes a record's value, or a tombstone's key. None for JSON, which needs none."""
    return None if source.format == "json" else _RegistryDeserializer(source, settings)


def require_registry(settings: RegistrySettings) -> list[str]:
    """List the registry's subjects. Raises `OutageError` if it is unreachable or refuses the credentials."""
    client = _client(settings)
    with _as_outage(settings):
        return list(client.get_subjects())


def _client(settings: RegistrySettings) -> Any:
    if settings.url is None:
        raise StreamrecError("Avro and Protobuf sources need the setting registry.url")
    if not all(map(find_spec, ["fastavro", "grpc_tools"])):
        raise StreamrecError("Schema Registry needs an extra: pip install 'streamrec[registry]'")
    from confluent_kafka.schema_registry import SchemaRegistryClient

    url = settings.url.get_secret_value()
    if any(re.search(r"//.*[/?#].*@", each) for each in url.split(",")):  # its start would be taken for the host
        raise StreamrecError("bad setting registry.url: percent-encode the symbols in its password")
    texts = _CLIENT_DEFAULTS | {name: value.get_secret_value() for name, value in settings.properties.items()}
    try:
        properties = {name: int(text) if _NUMERIC_PROPERTY.fullmatch(name) else text for name, text in texts.items()}
        return SchemaRegistryClient(properties | {"url": url})
    except (ValueError, TypeError, OSError) as error:
        raise StreamrecError(f"bad registry settings: {_one_line(error, _secrets(settings))}") from None


@contextmanager
def _as_outage(settings: RegistrySettings) -> Iterator[None]:
    """Raise any failure as `OutageError`, so that a wrong address or password makes no dead letters."""
    try:
        yield
    except OutageError, _UnknownSchema:
        raise
    except Exception as error:  # the client lets through whatever its HTTP and OAuth libraries raise
        raise OutageError(f"Schema Registry did not answer: {_one_line(error, _secrets(settings))}") from None


def _secrets(settings: RegistrySettings) -> list[str]:
    """Every property's value, and the user and password of each URL."""
    logins = re.findall(r"(?:^|,)(?:\w+://)?([^,]*)@", settings.url.get_secret_value() if settings.url else "")
    return [*logins, *map(unquote, logins), *(value.get_secret_value() for value in settings.properties.values())]


def _one_line(error: Exception, secrets: Iterable[str] = ()) -> str:
    return printable(redacted(str(error), secrets) or type(error).__name__, 200)


class _UnknownSchema(ValueError):
    pass


class _RegistryDeserializer:
    def __init__(self, source: Source, settings: RegistrySettings) -> None:
        self._settings, self._client, encoding = settings, _client(settings), source.format
        from confluent_kafka.schema_registry import dual_schema_id_deserializer
        from confluent_kafka.schema_registry.serde import SchemaId
        from confluent_kafka.serialization import MessageField, SerializationContext

        def unframe(record: Record) -> tuple[Any, io.BytesIO]:
            named = SchemaId(encoding.upper())
            is_key = record.value() is None
            field, framed = (MessageField.KEY, record.key()) if is_key else (MessageField.VALUE, record.value())
            context = SerializationContext(record.topic(), field, record.headers())
            return named, dual_schema_id_deserializer(framed, context, named)

        self._unframe = unframe
        self._encoding, self._keep_zeros = encoding, source.kind == "items"  # a stock or a price of 0 is meant
        self._format = "serialized" if encoding == "protobuf" else None
        self._readers: dict[int | str, Reader] = {}
        # A flood of records with one unusable schema costs one request, and a schema that arrives late is still found.
        self._faults: dict[int | str, str] = {}
        self._faults_expire = 0.0

    def __call__(self, record: Record) -> object:
        try:
            named, payload = self._unframe(record)
        except Exception:  # each kind of bad frame raises something else
            raise ValueError("the record does not start with a Schema Registry id") from None
        schema_id = str(named.guid) if named.guid else named.id
        if not (reader := self._readers.get(schema_id)):
            reader = self._load(schema_id, f"{record.topic()}-{'key' if record.value() is None else 'value'}")
        try:
            return reader(payload, named.message_indexes)
        except Exception as error:  # so does each kind of bad payload
            raise ValueError(f"the record does not fit schema {schema_id}: {_one_line(error)}") from None

    def _load(self, schema_id: int | str, subject: str) -> Reader:
        if time.monotonic() > self._faults_expire:
            self._faults, self._faults_expire = {}, time.monotonic() + _REMEMBER_FAULT_SECONDS
        if schema_id not in self._faults:
            try:
                self._readers[schema_id] = self._compile(schema_id, subject)
                return self._readers[schema_id]
            except ValueError as error:
                self._faults[schema_id] = str(error)
        raise ValueError(self._faults[schema_id])

    def _compile(self, schema_id: int | str, subject: str) -> Reader:
        import_module("confluent_kafka.schema_registry.protobuf")  # makes the types that Confluent adds known
        from streamrec.events.topics import avro, protobuf

        texts: dict[str, str] = {}
        with _as_outage(self._settings):
            schema, context = self._fetch(schema_id, subject)
            self._fetch_references(schema, context, texts)
        try:
            if self._encoding == "avro":
                return avro.reader_of(schema.schema_str, texts)
            return protobuf.reader_of(schema.schema_str, texts, self._keep_zeros)
        except OSError as error:
            raise OutageError(f"could not compile schema {schema_id}: {error}") from None
        except Exception as error:
            raise ValueError(f"schema {schema_id} is not valid {self._encoding}: {_one_line(error)}") from None

    def _fetch(self, schema_id: int | str, subject: str) -> tuple[Any, str]:
        """The schema, and the context of its references, such as `:.shop:`. The default context is empty."""
        if isinstance(schema_id, str):
            if schema := _if_found(self._client.get_schema_by_guid, schema_id, fmt=self._format):
                return schema, ""
        # Each context numbers its schemas anew, and the topic's subject tells the registry which is meant.
        elif schema := _if_found(self._client.get_schema, schema_id, subject, self._format):
            uses = schema.references and _if_found(self._client.get_schema_versions, schema_id, subject, deleted=True)
            return schema, _context_of(uses[0].subject) if uses else ""
        # Subjects may be named after records instead of topics.
        elif schema := _if_found(self._client.get_schema, schema_id, None, self._format):
            return schema, ""
        self._client.get_subjects()  # a wrong address also gives 404, and gives it here too
        raise _UnknownSchema(f"Schema Registry has no schema {schema_id}")

    def _fetch_references(self, schema: Any, context: str, texts: dict[str, str]) -> None:
        """Adds what `schema` refers to, by name, each after what it refers to itself."""
        for reference in schema.references or ():
            if reference.name not in texts:
                subject = reference.subject if _context_of(reference.subject) else context + reference.subject
                found = self._client.get_version(subject, reference.version, True, self._format).schema
                self._fetch_references(found, _context_of(subject), texts)
                texts[reference.name] = found.schema_str


def _if_found(request: Callable[..., Any], *arguments: object, **options: object) -> Any:
    """The registry's answer, or None if it says that there is no such thing."""
    from confluent_kafka.schema_registry.error import SchemaRegistryError

    try:
        return request(*arguments, **options)
    except SchemaRegistryError as error:
        if error.http_status_code not in (400, 404):
            raise
    return None


def _context_of(subject: str) -> str:
    return found[0] if (found := re.match(r":\.[^:]*:", subject)) else ""
