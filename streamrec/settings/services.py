"""How the services run."""

import re

from pydantic import Field, SecretStr, field_validator

from streamrec.settings.section import Section

# Each of these is set by streamrec, and a promise rests on its value.
RESERVED_PROPERTIES = frozenset(
    {
        "acks",
        "auto.offset.reset",
        "bootstrap.servers",
        "delivery.report.only.error",
        "delivery.timeout.ms",
        "enable.auto.commit",
        "enable.idempotence",
        "enable.partition.eof",
        "group.id",
        "group.protocol",
        "isolation.level",
        "message.timeout.ms",
        "metadata.broker.list",
        "partition.assignment.strategy",
        "partitioner",
        "request.required.acks",
        "transactional.id",
    }
)


class KafkaSettings(Section):
    events_topic: str | None = None
    """Events in streamrec's own format. Default: `NAMESPACE.events`."""

    items_topic: str | None = None
    """The catalogue's changes. Default: `NAMESPACE.items`."""

    recommendations_topic: str | None = None
    """The lists. Default: `NAMESPACE.recommendations`."""

    dead_letters_topic: str | None = None
    """Records that could not be read. Default: `NAMESPACE.dead-letters`."""

    group: str | None = None
    """The workers' consumer group. Default: the namespace."""

    partitions: int = Field(6, ge=1)
    """Partitions of the events and recommendations topics that `migrate` creates: the most workers that get input."""

    properties: dict[str, SecretStr] = Field(default_factory=dict)
    """librdkafka properties for every client, such as `security.protocol` and `sasl.password`."""

    oauth_callback: str | None = Field(None, pattern=r"^[\w.]+:[\w.]+$")
    """`module:function` that makes OAUTHBEARER tokens, as [Amazon MSK with IAM](connecting.md#oauth-and-iam) needs."""

    @field_validator("properties", mode="before")
    @classmethod
    def _as_dotted_text(cls, table: object) -> object:
        if not isinstance(table, dict):
            return table
        properties = _flatten(table)
        if reserved := sorted(RESERVED_PROPERTIES & properties.keys()):
            raise ValueError(f"streamrec sets {reserved[0]} itself, because its guarantees depend on it")
        if not all(re.fullmatch(r"[\w.]+", name) for name in properties):  # such as a pasted "name=secret"
            raise ValueError("a property's name may hold only letters, digits and dots")
        if callbacks := sorted(name for name in properties if re.search(r"[._]cb$", name)):
            raise ValueError(f"{callbacks[0]} takes a function; for OAuth tokens, set kafka.oauth_callback")
        return properties


def _flatten(table: dict[str, object], prefix: str = "") -> dict[str, str]:
    """TOML nests unquoted dotted keys, and variable names cannot hold dots."""
    flat: dict[str, str] = {}
    for name, value in table.items():
        key = prefix + (name if "." in name else name.replace("_", "."))
        if isinstance(value, dict):
            flat |= _flatten(value, f"{key}.")
        elif isinstance(value, SecretStr):
            flat[key] = value.get_secret_value()
        else:
            flat[key] = str(value).lower() if isinstance(value, bool) else str(value)
    return flat


class WorkerSettings(Section):
    batch_size: int = Field(20_000, ge=1, le=100_000)
    """Most events in one transaction. A worker never waits to fill a batch."""

    delivery_timeout_seconds: float = Field(15, ge=1, le=60)
    """How long a batch waits for Kafka's acknowledgements. A transaction twice this old counts as frozen."""

    session_timeout_seconds: float = Field(10, ge=1)
    """How soon the group replaces a worker that died."""

    sweep_interval_seconds: float = Field(60, gt=0)
    """How often a worker checks the lists of up to 1,024 more users, when nothing has told it of stale ones."""


class SchedulerSettings(Section):
    retrain_interval_seconds: float = Field(86_400, gt=0)
    """Time between retrains."""

    retrain_cron: str | None = None
    """Five cron fields, with weekdays by name, in place of the interval: `30 3 * * *`."""

    timezone: str = "UTC"
    """The zone of `retrain_cron`. A time that the clocks repeat counts once, and one that they skip comes late."""

    min_events: int = Field(20, ge=1)
    """The first retrain starts by itself once the log holds this many events. Until then a retrain is refused."""

    retrain_on_growth: float = Field(2, ge=0)
    """Also retrain when the log is this many times its size at the last retrain. 0 turns that off."""

    keep_models: int = Field(5, ge=2)
    """Versions kept for rollback."""

    lease_seconds: float = Field(15, ge=1)
    """How soon a standby scheduler takes over from one that died."""


class ReportSettings(Section):
    impression_days: int = Field(30, ge=1, le=90)
    """Impressions are kept this many days, and older ones are dropped on arrival."""


class HttpSettings(Section):
    host: str = "127.0.0.1"
    """Where `serve` and the probes listen; `::` is every IPv4 and IPv6 address. Off loopback, `serve` needs a token."""

    port: int = Field(8080, ge=0, le=65535)
    """The port of `serve`."""

    token: SecretStr | None = None
    """Bearer token for everything but the health checks."""

    app_token: SecretStr | None = None
    """A second bearer token, which opens only lists, items and `POST /events`. Needs `token`."""

    probe_port: int | None = Field(None, ge=1, le=65535)
    """Where a worker or scheduler answers `/healthz`, `/readyz` and `/metrics`. Off unless set."""
