"""The tables. They live in a Postgres schema named after the namespace. Columns typed bigint hold times in µs."""

from typing import Any

import sqlalchemy as sa
from sqlalchemy.dialects.postgresql import JSONB

from streamrec.events.terms import ALWAYS_FROM, ALWAYS_UNTIL

metadata = sa.MetaData()

_ID = sa.Text(collation="C")  # byte order, so that every process locks in one order
_TIME = sa.DateTime(timezone=True)
_CLOCK = "(extract(epoch FROM now()) * 1000000)::bigint"


def _required(name: str, kind: Any, default: str | None = None) -> sa.Column[Any]:
    return sa.Column(name, kind, nullable=False, server_default=sa.text(default) if default else None)


def _key(name: str, kind: Any, *identity: sa.Identity) -> sa.Column[Any]:
    return sa.Column(name, kind, *identity, primary_key=True, autoincrement=bool(identity))


# One row. A swap is an update of `active_version`.
state = sa.Table(
    "state",
    metadata,
    sa.Column("active_version", sa.Integer),
    _required("pinned", sa.Boolean, "false"),
    _required("weights", JSONB),
    _required("event_types", JSONB),  # only ever appended to: the log holds positions in it
    _required("max_items_per_user", sa.Integer),
    _required("weights_version", sa.Integer, "1"),
    _required("rebuilding", sa.Boolean, "false"),
    _required("trend_changed", sa.BigInteger, "0"),
    _required("catalog_changed", sa.BigInteger, "0"),
    _required("vectors_changed", sa.BigInteger, "0"),
    _required("output_lost", sa.BigInteger, "0"),
    _required("lists_outdated", sa.BigInteger, "0"),  # the last change after which every list must be ranked again
    _required("list_settings", JSONB, "'{}'"),  # by name, the slots that all workers push; empty until one has started
    sa.Column("half_lives", JSONB),  # the active model's
    sa.Column("trend_counted_with", JSONB),  # the snapshot's half-lives, and then its `weights_version`
    _required("deployment_id", sa.Text, '"left"(md5((gen_random_uuid())::text), 8)'),  # marks its output records
    sa.Column("versioned_in", sa.Text),  # the database epoch in which model versions were last known to be unused
    _required("model_changed", sa.BigInteger, "0"),
    _required("catalog_described", sa.BigInteger, "0"),  # the `catalog_changed` of the last change to attributes
    _required("catalog_grew", sa.BigInteger, "0"),  # and of the last after which an item may belong in any list
    _required("catalog_refreshed", sa.BigInteger, "0"),  # the last `lists_outdated` that such a change caused
    sa.Column("next_window_change", sa.BigInteger),
    _required("ever_pushed", JSONB, "'[]'"),  # names of slots, whose topics may still hold a user's list
)

offsets = sa.Table(
    "offsets",
    metadata,
    _key("topic", _ID),
    _key("partition", sa.Integer),
    _required("topic_id", sa.Text),
    _required("next_offset", sa.BigInteger),
    _required("leader_epoch", sa.Integer, "-1"),
    sa.Column("halted", sa.Text),
)

items = sa.Table(
    "items",
    metadata,
    _key("key", sa.Integer, sa.Identity()),
    sa.Column("id", _ID, nullable=False, unique=True),
    sa.Column("title", sa.Text),
    _required("available", sa.Boolean, "true"),
    _required("available_from", sa.BigInteger, f"{ALWAYS_FROM}"),
    _required("available_until", sa.BigInteger, f"{ALWAYS_UNTIL}"),
    _required("attributes", JSONB, "'{}'"),
    _required("offered", sa.Boolean, "true"),  # available and within its window, as lists take it to be
    sa.Column("next_change", sa.BigInteger),  # when its window next opens or closes
    _required("known_at", sa.BigInteger, _CLOCK),
    _required("since", sa.BigInteger, _CLOCK),  # `available_from`, or else `known_at`
    _required("changed", sa.BigInteger, "0"),  # the `catalog_changed` of its last change to `offered` or `described`
    _required("described", sa.BigInteger, "0"),  # that of its last change of attributes; 0 if no record has named it
    sa.Index("items_unavailable", "key", postgresql_where=sa.text("NOT offered")),
    sa.Index("items_changed", "changed", postgresql_where=sa.text("changed > 0")),
    sa.Index("items_next_change", "next_change", postgresql_where=sa.text("next_change IS NOT NULL")),
    sa.Index("items_undescribed", "key", postgresql_where=sa.text("described = 0")),
    sa.Index("items_since", "since"),
)

# How many items have each attribute, under its `normal_name`, and in how many it is a number.
attributes = sa.Table(
    "attributes", metadata, _key("name", _ID), _required("items", sa.BigInteger), _required("numbers", sa.BigInteger)
)

# Only `key` and `id` are indexed, so that updates stay on their page.
users = sa.Table(
    "users",
    metadata,
    _key("key", sa.BigInteger, sa.Identity()),
    _required("event_count", sa.BigInteger, "0"),
    _required("last_active", sa.BigInteger, "0"),
    _required("revision", sa.BigInteger, "0"),
    _required("ranked_at", sa.BigInteger, "0"),  # the event time that the trend had reached
    _required("basis", sa.BigInteger, "0"),  # `State.basis` of what the list was ranked with
    _required("weights_version", sa.Integer, "0"),
    _required("model_version", sa.Integer, "0"),  # 0: none
    _required("bot", sa.Boolean, "false"),
    _required("personal", sa.Boolean, "false"),
    _required("stale", sa.Boolean, "true"),  # the history has changed since factor and list were made
    sa.Column("id", _ID, nullable=False, unique=True),
    _required("factor", sa.LargeBinary, "''"),
    _required("list", sa.LargeBinary, "''"),
    _required("history", sa.LargeBinary, "''"),
    _required("history_length", sa.Integer, "0"),  # its entries, so that their memory is known before they are read
    _required("incomplete", sa.Boolean, "false"),  # the model and the trend could not fill the list
    _required("slot_lists", sa.LargeBinary, "''"),  # those of the other pushed slots
)

events = sa.Table(
    "events",
    metadata,
    _key("user_key", sa.BigInteger),
    _key("identity", sa.BigInteger),
    _required("at", _TIME),
    _required("value", sa.Double),
    _key("item_key", sa.Integer),
    _required("type", sa.SmallInteger),
    _required("skipped", sa.Boolean),
)

# Each device, its account, and the time of the latest alias between them.
aliases = sa.Table(
    "aliases",
    metadata,
    _key("previous_id", _ID),
    _required("user_id", _ID),
    _required("at", sa.BigInteger),
    sa.Index("aliases_user_id", "user_id"),
)

erasures = sa.Table(
    "erasures",
    metadata,
    _key("user_hash", sa.LargeBinary),
    _required("until", sa.BigInteger),
    _required("ahead", sa.LargeBinary, "''"),
)
erasure_key = sa.Table("erasure_key", metadata, _required("key", sa.LargeBinary))  # one row

imports = sa.Table(
    "imports", metadata, _key("fingerprint", sa.Text), _key("part", sa.Integer), _key("batch", sa.Integer)
)

models = sa.Table(
    "models",
    metadata,
    _key("version", sa.Integer, sa.Identity()),
    _required("created_at", _TIME, "now()"),
    _required("checksum", sa.Text),
    _required("bytes", sa.BigInteger),
    _required("events", sa.BigInteger),
    _required("report", JSONB),
    sa.Column("outcome", sa.Text),  # null until its retrain has ended
    sa.Column("reason", sa.Text),
    sa.Column("damaged_at", _TIME),  # when a service last failed to load it, unless one has succeeded since
)

model_chunks = sa.Table(
    "model_chunks",
    metadata,
    sa.Column("version", sa.Integer, sa.ForeignKey("models.version", ondelete="CASCADE"), primary_key=True),
    _key("position", sa.Integer),
    _required("data", sa.LargeBinary),
)

retrains = sa.Table(
    "retrains",
    metadata,
    _key("id", sa.Integer, sa.Identity()),
    _required("requested_at", _TIME, "now()"),
    _required("cause", sa.Text),
    _required("force", sa.Boolean, "false"),
    _required("status", sa.Text, "'queued'"),
    sa.Column("runner", sa.Text),
    _required("message", sa.Text, "''"),
    _required("fraction", sa.Double, "0"),
    sa.Column("version", sa.Integer),
    sa.Column("finished_at", _TIME),
)

# One row each.
lease = sa.Table(
    "lease",
    metadata,
    sa.Column("holder", sa.Text),
    _required("expires_at", _TIME, "now()"),
    sa.Column("outage", sa.Text),  # why one of the holder's jobs keeps failing
)
trend = sa.Table(
    "trend",
    metadata,
    sa.Column("data", sa.LargeBinary),
    _required("counted_through", sa.BigInteger, "0"),  # the last of the queued observations that `data` holds
    sa.Column("checkpoint", sa.Text),  # differs for each one written
)

# The trend's counts of everything but what is in `observations`.
trend_chunks = sa.Table("trend_chunks", metadata, _key("position", sa.Integer), _required("data", sa.LargeBinary))

# Queue of trend updates: workers insert, and the scheduler counts them, and deletes them with each checkpoint.
observations = sa.Table(
    "observations",
    metadata,
    _key("id", sa.BigInteger, sa.Identity()),
    _required("data", sa.LargeBinary),
    _required("queued_at", _TIME, "now()"),
)

# Each writer has its own `origin`, so that none waits for another.
counts = sa.Table("counts", metadata, _key("origin", _ID), _key("name", _ID), _required("count", sa.BigInteger))

causes = sa.Table(
    "causes",
    metadata,
    _key("origin", _ID),
    _key("kind", _ID),
    _key("name", _ID),
    _required("count", sa.BigInteger),
    _required("last_at", _TIME),
)

intake = sa.Table(
    "intake",
    metadata,
    _key("topic", _ID),
    _key("minute", _TIME),
    _key("origin", _ID),
    *(_required(name, sa.BigInteger) for name in ("usable", "dropped", "rejected", "misread")),
    sa.Column("advice", sa.Text),
)

dead_letters = sa.Table(
    "dead_letters",
    metadata,
    _key("id", sa.BigInteger, sa.Identity()),
    _required("at", _TIME, "now()"),
    _required("topic", sa.Text),
    _required("partition", sa.Integer),
    _required("offset", sa.BigInteger),
    _required("reason", sa.Text),
)

samples = sa.Table(
    "samples",
    metadata,
    _key("at", _TIME),
    _key("worker", sa.Text),
    _required("events_per_second", sa.Double),
    _required("lists_per_second", sa.Double),
    _required("lag", sa.BigInteger),
    sa.Column("delay_seconds", sa.Double),
    sa.Column("model_version", sa.Integer),
    sa.Column("list_settings", JSONB),  # those that the worker was started with
    sa.Column("outage", sa.Text),  # why it keeps failing
    _required("stopped", sa.Boolean, "false"),
)

backlogs = sa.Table(
    "backlogs",
    metadata,
    _required("at", _TIME, "now()"),
    _required("lag", sa.BigInteger),
    _required("unread", JSONB),
    sa.Index("backlogs_at", "at"),
)
