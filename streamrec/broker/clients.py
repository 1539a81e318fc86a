"""Creating Kafka clients from the settings, and translating their errors."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

from confluent_kafka import KafkaError, KafkaException

from streamrec.errors import OutageError, StreamrecError
from streamrec.settings import Settings

Client = TypeVar("Client")
Properties = dict[str, Any]

REQUEST_SECONDS = 10

# librdkafka repeats each fault many times a second; streamrec reports it once, in its own words.
_client_log = logging.getLogger("streamrec.librdkafka")
_client_log.addHandler(logging.NullHandler())


def create(kind: Callable[[Properties], Client], settings: Settings, defaults: Properties, fixed: Properties) -> Client:
    """Make a client of class `kind`. `kafka.properties` overrides `defaults`, but not `fixed`.

    Raises `StreamrecError` if there are no brokers in the settings, or the client refuses a property.
    """
    if not settings.kafka_brokers:
        raise StreamrecError("set STREAMREC_KAFKA_BROKERS to host:port; `streamrec local` prints one")
    own = {name: value.get_secret_value() for name, value in settings.kafka.properties.items()}
    _client_log.propagate = "debug" in own
    common = {
        "bootstrap.servers": settings.kafka_brokers,
        "client.id": "streamrec",
        "logger": _client_log,
        "reconnect.backoff.max.ms": 1000,
        "allow.auto.create.topics": False,
    }
    try:
        return kind(common | defaults | own | fixed)
    except KafkaException as error:
        raise StreamrecError(f"bad setting in kafka.properties: {error.args[0].str()}") from None


def consumer_properties(settings: Settings) -> Properties:
    """Properties that make a consumer start at the offsets it is given, and fail at a gap instead of skipping it."""
    return {
        "group.id": settings.group,
        "group.protocol": "classic",
        "enable.auto.commit": False,
        "enable.auto.offset.store": False,
        "enable.partition.eof": True,
        "auto.offset.reset": "error",
    }


FETCHING = {"fetch.wait.max.ms": 100, "fetch.queue.backoff.ms": 10}


def outage(error: KafkaError) -> OutageError:
    return OutageError(f"Kafka: {error.str().strip()} ({error.name().lstrip('_')})")


@contextmanager
def translated() -> Iterator[None]:
    """Raise the client's exceptions as `OutageError`."""
    try:
        yield
    except KafkaException as error:
        raise outage(error.args[0]) from error
    except SystemError as error:  # how the client surfaces a fatal error raised inside a callback
        if isinstance(error.__cause__, KafkaException):
            raise outage(error.__cause__.args[0]) from error
        raise
