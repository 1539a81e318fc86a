"""Creating Kafka clients from the settings, and translating their errors."""

import logging
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pkgutil import resolve_name
from typing import Any

from confluent_kafka import KafkaError, KafkaException

from streamrec.errors import OutageError, StreamrecError
from streamrec.redaction import redacted
from streamrec.settings import Settings

Properties = dict[str, Any]

REQUEST_SECONDS = 10
_SILENCE_MS = 4000  # before a connection is replaced. The client's own default is a minute

_SECRET_PROPERTY = re.compile(r"password|passphrase|secret|key\.pem|oauthbearer\.(config|extensions)")
_secrets: set[str] = set()  # of every client made so far, since errors do not say which client they come from

# librdkafka repeats each fault many times a second; streamrec reports it once, in its own words.
_client_log = logging.getLogger("streamrec.librdkafka")
_client_log.addHandler(logging.NullHandler())


def _redact_record(record: logging.LogRecord) -> bool:
    record.msg, record.args = redacted(record.getMessage(), _secrets.copy()), None
    return True


_client_log.addFilter(_redact_record)


def create[Client](
    kind: Callable[[Properties], Client], settings: Settings, defaults: Properties, fixed: Properties
) -> Client:
    """Make a client of class `kind`. `kafka.properties` overrides `defaults`, but not `fixed`.

    Raises `StreamrecError` if there are no brokers in the settings, or the client refuses a property, and
    `OutageError` if `kafka.oauth_callback` gives no token.
    """
    if not settings.kafka_brokers:
        raise StreamrecError("set STREAMREC_KAFKA_BROKERS to host:port; `streamrec local` prints one")
    own = {name: value.get_secret_value() for name, value in settings.kafka.properties.items()}
    _secrets.update(value for name, value in own.items() if _SECRET_PROPERTY.search(name))
    _client_log.propagate = "debug" in own
    common = {
        "bootstrap.servers": settings.kafka_brokers,
        "client.id": "streamrec",
        "logger": _client_log,
        "reconnect.backoff.max.ms": 1000,
        "socket.timeout.ms": _SILENCE_MS,
        "socket.connection.setup.timeout.ms": _SILENCE_MS,
        # Or a client would learn of new leaders only when a request to a vanished broker times out.
        "topic.metadata.refresh.interval.ms": 3000,
        "allow.auto.create.topics": False,
    }
    if tokens := settings.kafka.oauth_callback and TokenSource(settings.kafka.oauth_callback):
        if "OAUTHBEARER" not in (own.get("sasl.mechanism"), own.get("sasl.mechanisms")):
            raise StreamrecError('kafka.oauth_callback needs sasl.mechanism = "OAUTHBEARER" in kafka.properties')
        common["oauth_cb"] = tokens
    try:
        return kind(common | defaults | own | fixed)
    except KafkaException as error:
        if tokens and error.args[0].code() == KafkaError.SASL_AUTHENTICATION_FAILED:
            raise OutageError(f"kafka.oauth_callback gave no token: {tokens.failure}") from None
        cause = redacted(re.sub(r'(?s)(?<=value )".*"(?= for)', "***", error.args[0].str()), own.values())
        raise StreamrecError(f"bad setting in kafka.properties: {cause.strip()}") from None


class TokenSource:
    """The user's OAuth callback. The client runs it on a thread of its own, and reports none of its errors."""

    def __init__(self, name: str) -> None:
        self.failure = "it took too long, or its token has expired"
        try:
            self._callback = resolve_name(name)
        except (ImportError, AttributeError, ValueError) as error:
            raise StreamrecError(f"cannot import kafka.oauth_callback: {error}") from None

    def __call__(self, config: str | None) -> tuple[Any, ...]:
        try:
            token, expiry, *rest = self._callback(config)
            return token, float(expiry), *rest
        except Exception as error:
            # Only the class: the message may quote a token, or credentials that streamrec cannot recognise.
            self.failure = f"it raised {type(error).__name__}"
            logging.getLogger("streamrec").warning("oauth_callback_failed", extra={"cause": self.failure})
            raise RuntimeError(self.failure) from None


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


FETCHING = {"fetch.wait.max.ms": 250, "fetch.queue.backoff.ms": 10}


def cause_of(error: KafkaError) -> str:
    """The error's text, without any password or key that it quotes."""
    return redacted(error.str().strip(), _secrets.copy())


def outage(error: KafkaError) -> OutageError:
    return OutageError(f"Kafka: {cause_of(error)} ({error.name().lstrip('_')})")


@contextmanager
def translated() -> Iterator[None]:
    """Raise the client's exceptions as `OutageError`."""
    try:
        yield
    except KafkaException as error:
        raise outage(error.args[0]) from None
    except SystemError as error:  # how the client surfaces a fatal error raised inside a callback
        if isinstance(error.__cause__, KafkaException):
            raise outage(error.__cause__.args[0]) from None
        raise
