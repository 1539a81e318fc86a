"""From stored format 1, which had no format numbers, to format 2."""

import hashlib
import io
import secrets
import zipfile

import numpy as np
import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"

FORMAT = b"\x02"

_HISTORIES = [
    # Entries hold more than the old ones can give. A new version of the weights has each recomputed from the log.
    "ALTER TABLE users DROP vector, ADD history bytea NOT NULL DEFAULT '', ADD history_length int NOT NULL DEFAULT 0",
    "ALTER TABLE users ALTER history SET STORAGE EXTERNAL",
    "UPDATE state SET weights_version = weights_version + 1",
    # An identity counts once for each item.
    "ALTER TABLE events DROP CONSTRAINT events_pkey, ADD PRIMARY KEY (user_key, identity, item_key)",
]
_LISTS = [
    "ALTER TABLE users ADD incomplete boolean NOT NULL DEFAULT false",
    "ALTER TABLE samples ADD list_settings jsonb",
    """
    ALTER TABLE state ADD lists_outdated bigint NOT NULL DEFAULT 0, ADD list_settings jsonb NOT NULL DEFAULT '{}',
        ADD half_lives jsonb, ADD trend_counted_with jsonb, ADD versioned_in text,
        ADD deployment_id text NOT NULL DEFAULT left(md5(gen_random_uuid()::text), 8)
    """,
    """
    UPDATE state SET half_lives = jsonb_build_array(
        report->'settings'->'trend_half_life_seconds', report->'settings'->'slow_half_life_seconds'
    ) FROM models WHERE version = active_version
    """,
]
_CLOCK = "(extract(epoch FROM now()) * 1000000)::bigint"
_CATALOG = [
    f"""
    ALTER TABLE items ADD available_from bigint NOT NULL DEFAULT {-(2**62)},
        ADD available_until bigint NOT NULL DEFAULT {2**62}, ADD attributes jsonb NOT NULL DEFAULT '{{}}',
        ADD offered boolean NOT NULL DEFAULT true, ADD next_change bigint,
        ADD known_at bigint NOT NULL DEFAULT 0, ADD since bigint NOT NULL DEFAULT 0,
        ADD changed bigint NOT NULL DEFAULT 0, ADD described bigint NOT NULL DEFAULT 0
    """,
    f"ALTER TABLE items ALTER known_at SET DEFAULT {_CLOCK}, ALTER since SET DEFAULT {_CLOCK}",
    "UPDATE items SET offered = available, changed = 1, described = 1 WHERE title IS NOT NULL OR NOT available",
    "DROP INDEX items_unavailable",
    "CREATE INDEX items_unavailable ON items (key) WHERE NOT offered",
    "CREATE INDEX items_changed ON items (changed) WHERE changed > 0",
    "CREATE INDEX items_next_change ON items (next_change) WHERE next_change IS NOT NULL",
    "CREATE INDEX items_undescribed ON items (key) WHERE described = 0",
    "CREATE INDEX items_since ON items (since)",
    'CREATE TABLE attributes (name text COLLATE "C" PRIMARY KEY, items bigint NOT NULL, numbers bigint NOT NULL)',
    "ALTER TABLE users ADD slot_lists bytea NOT NULL DEFAULT ''",
    """
    ALTER TABLE state ADD catalog_described bigint NOT NULL DEFAULT 0, ADD catalog_grew bigint NOT NULL DEFAULT 0,
        ADD catalog_refreshed bigint NOT NULL DEFAULT 0, ADD next_window_change bigint,
        ADD ever_pushed jsonb NOT NULL DEFAULT '[]'
    """,
    """UPDATE state SET event_types = event_types || '["hide"]' WHERE NOT event_types @> '["hide"]' """,
    """UPDATE state SET weights = jsonb_build_object('hide', 0.0) || weights""",
]
_ERASURES = [
    "ALTER TABLE erasures ADD ahead bytea NOT NULL DEFAULT ''",
    "CREATE TABLE erasure_key (key bytea NOT NULL)",
    # Reasons quoted their records, and nothing says whose those were. Only the cause stays.
    r"""UPDATE dead_letters SET reason = regexp_replace(reason, '^([^\s"]+) "(.{0,40}"(?= ))', '\1')""",
    r"""
    UPDATE dead_letters SET reason = regexp_replace(
        reason, '^(invalid JSON|the record does not fit schema \S+|schema \S+ is not valid \w+): .*', '\1'
    )
    """,
]
_LOGINS = [
    """
    CREATE TABLE aliases (
        previous_id text COLLATE "C" PRIMARY KEY, user_id text COLLATE "C" NOT NULL, at bigint NOT NULL
    )
    """,
    "CREATE INDEX aliases_user_id ON aliases (user_id)",
]
_MONITORING = [
    "ALTER TABLE state ADD model_changed bigint NOT NULL DEFAULT 0",
    "ALTER TABLE models ADD damaged_at timestamptz",
    "ALTER TABLE lease ADD outage text",
    "ALTER TABLE observations ADD queued_at timestamptz NOT NULL DEFAULT now()",
    "ALTER TABLE samples ADD outage text, ADD stopped boolean NOT NULL DEFAULT false",
    "CREATE TABLE backlogs (at timestamptz NOT NULL DEFAULT now(), lag bigint NOT NULL, unread jsonb NOT NULL)",
    "CREATE INDEX backlogs_at ON backlogs (at)",
    """
    CREATE TABLE causes (
        origin text COLLATE "C", kind text COLLATE "C", name text COLLATE "C", count bigint NOT NULL,
        last_at timestamptz NOT NULL, PRIMARY KEY (origin, kind, name)
    )
    """,
    """
    CREATE TABLE intake (
        topic text COLLATE "C", minute timestamptz, origin text COLLATE "C", usable bigint NOT NULL,
        dropped bigint NOT NULL, rejected bigint NOT NULL, misread bigint NOT NULL, advice text,
        PRIMARY KEY (topic, minute, origin)
    )
    """,
]


def upgrade() -> None:
    connection = op.get_bind()
    for version, checksum in connection.execute(sa.text("SELECT version, checksum FROM models")).all():
        _convert_model(connection, version, checksum)
    if snapshot := connection.scalar(sa.text("SELECT data FROM trend")):
        connection.execute(sa.text("UPDATE trend SET data = :data"), {"data": _converted_trend(snapshot)})
    # The log holds these events too, and a scheduler counts the whole log when it starts.
    op.execute("DELETE FROM observations")
    for statement in _HISTORIES + _LISTS + _CATALOG + _ERASURES + _LOGINS + _MONITORING:
        op.execute(statement)
    connection.execute(sa.text("INSERT INTO erasure_key VALUES (:key)"), {"key": secrets.token_bytes(32)})
    op.execute("UPDATE erasures SET user_hash = sha256((SELECT key FROM erasure_key) || user_hash)")


def _convert_model(connection: sa.Connection, version: int, checksum: str) -> None:
    """Put the format number first. A model that fails its checksum goes on failing it."""
    old, new, this = hashlib.sha256(), hashlib.sha256(FORMAT), {"version": version}
    positions = sa.text("SELECT position FROM model_chunks WHERE version = :version ORDER BY position")
    read = sa.text("SELECT data FROM model_chunks WHERE version = :version AND position = :position")
    for position in connection.scalars(positions, this).all():
        chunk = connection.scalar(read, this | {"position": position})
        old.update(chunk)
        new.update(chunk)
    if old.hexdigest() == checksum:
        prefix = "UPDATE model_chunks SET data = :format || data WHERE version = :version AND position = 0"
        connection.execute(sa.text(prefix), this | {"format": FORMAT})
        describe = "UPDATE models SET checksum = :checksum, bytes = bytes + 1 WHERE version = :version"
        connection.execute(sa.text(describe), this | {"checksum": new.hexdigest()})


def _converted_trend(snapshot: bytes) -> bytes | None:
    """Each signal's counts go under its name. A damaged snapshot is dropped, since the log gives another."""
    try:
        old = dict(np.lib.npyio.NpzFile(io.BytesIO(snapshot)))
    except ValueError, EOFError, zipfile.BadZipFile:
        return None
    new, buffer = {"as_of": old.pop("as_of"), "log_counts": old.pop("heat")}, io.BytesIO()
    np.savez(buffer, **new, **{f"counted/followers/{name}": array for name, array in old.items()})
    return FORMAT + buffer.getvalue()
