"""The first schema."""

import sqlalchemy as sa
from alembic import op
from sqlalchemy.dialects.postgresql import JSONB

revision = "0001"
down_revision = None


def upgrade() -> None:
    op.create_table(
        "counts",
        sa.Column("origin", sa.Text(collation="C"), autoincrement=False, nullable=False),
        sa.Column("name", sa.Text(collation="C"), autoincrement=False, nullable=False),
        sa.Column("count", sa.BigInteger, nullable=False),
        sa.PrimaryKeyConstraint("origin", "name"),
    )
    op.create_table(
        "dead_letters",
        sa.Column("id", sa.BigInteger, sa.Identity(), nullable=False),
        sa.Column("at", sa.DateTime(timezone=True), server_default=sa.text("now()"), nullable=False),
        sa.Column("topic", sa.Text, nullable=False),
        sa.Column("partition", sa.Integer, nullable=False),
        sa.Column("offset", sa.BigInteger, nullable=False),
        sa.Column("reason", sa.Text, nullable=False),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_table(
        "erasures",
        sa.Column("user_hash", sa.LargeBinary, autoincrement=False, nullable=False),
        sa.Column("until", sa.BigInteger, nullable=False),
        sa.PrimaryKeyConstraint("user_hash"),
    )
    op.create_table(
        "events",
        sa.Column("user_key", sa.BigInteger, autoincrement=False, nullable=False),
        sa.Column("identity", sa.BigInteger, autoincrement=False, nullable=False),
        sa.Column("at", sa.DateTime(timezone=True), nullable=False),
        sa.Column("value", sa.Double, nullable=False),
        sa.Column("item_key", sa.Integer, nullable=False),
        sa.Column("type", sa.SmallInteger, nullable=False),
        sa.Column("skipped", sa.Boolean, nullable=False),
        sa.PrimaryKeyConstraint("user_key", "identity"),
    )
    op.create_table(
        "imports",
        sa.Column("fingerprint", sa.Text, autoincrement=False, nullable=False),
        sa.Column("part", sa.Integer, autoincrement=False, nullable=False),
        sa.Column("batch", sa.Integer, autoincrement=False, nullable=False),
        sa.PrimaryKeyConstraint("fingerprint", "part", "batch"),
    )
    op.create_table(
        "items",
        sa.Column("key", sa.Integer, sa.Identity(), nullable=False),
        sa.Column("id", sa.Text(collation="C"), nullable=False),
        sa.Column("title", sa.Text),
        sa.Column("available", sa.Boolean, server_default=sa.text("true"), nullable=False),
        sa.PrimaryKeyConstraint("key"),
        sa.UniqueConstraint("id"),
    )
    op.create_index("items_unavailable", "items", ["key"], postgresql_where=sa.text("NOT available"))
    op.create_table(
        "lease",
        sa.Column("holder", sa.Text),
        sa.Column("expires_at", sa.DateTime(timezone=True), server_default=sa.text("now()"), nullable=False),
    )
    op.create_table(
        "models",
        sa.Column("version", sa.Integer, sa.Identity(), nullable=False),
        sa.Column("created_at", sa.DateTime(timezone=True), server_default=sa.text("now()"), nullable=False),
        sa.Column("checksum", sa.Text, nullable=False),
        sa.Column("bytes", sa.BigInteger, nullable=False),
        sa.Column("events", sa.BigInteger, nullable=False),
        sa.Column("report", JSONB, nullable=False),
        sa.Column("outcome", sa.Text),
        sa.Column("reason", sa.Text),
        sa.PrimaryKeyConstraint("version"),
    )
    op.create_table(
        "observations",
        sa.Column("id", sa.BigInteger, sa.Identity(), nullable=False),
        sa.Column("data", sa.LargeBinary, nullable=False),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_table(
        "offsets",
        sa.Column("topic", sa.Text(collation="C"), autoincrement=False, nullable=False),
        sa.Column("partition", sa.Integer, autoincrement=False, nullable=False),
        sa.Column("topic_id", sa.Text, nullable=False),
        sa.Column("next_offset", sa.BigInteger, nullable=False),
        sa.Column("leader_epoch", sa.Integer, server_default=sa.text("-1"), nullable=False),
        sa.Column("halted", sa.Text),
        sa.PrimaryKeyConstraint("topic", "partition"),
    )
    op.create_table(
        "retrains",
        sa.Column("id", sa.Integer, sa.Identity(), nullable=False),
        sa.Column("requested_at", sa.DateTime(timezone=True), server_default=sa.text("now()"), nullable=False),
        sa.Column("cause", sa.Text, nullable=False),
        sa.Column("force", sa.Boolean, server_default=sa.text("false"), nullable=False),
        sa.Column("status", sa.Text, server_default=sa.text("'queued'"), nullable=False),
        sa.Column("runner", sa.Text),
        sa.Column("message", sa.Text, server_default=sa.text("''"), nullable=False),
        sa.Column("fraction", sa.Double, server_default=sa.text("0"), nullable=False),
        sa.Column("version", sa.Integer),
        sa.Column("finished_at", sa.DateTime(timezone=True)),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_table(
        "samples",
        sa.Column("at", sa.DateTime(timezone=True), autoincrement=False, nullable=False),
        sa.Column("worker", sa.Text, autoincrement=False, nullable=False),
        sa.Column("events_per_second", sa.Double, nullable=False),
        sa.Column("lists_per_second", sa.Double, nullable=False),
        sa.Column("lag", sa.BigInteger, nullable=False),
        sa.Column("delay_seconds", sa.Double),
        sa.Column("model_version", sa.Integer),
        sa.PrimaryKeyConstraint("at", "worker"),
    )
    op.create_table(
        "state",
        sa.Column("active_version", sa.Integer),
        sa.Column("pinned", sa.Boolean, server_default=sa.text("false"), nullable=False),
        sa.Column("weights", JSONB, nullable=False),
        sa.Column("event_types", JSONB, nullable=False),
        sa.Column("max_items_per_user", sa.Integer, nullable=False),
        sa.Column("weights_version", sa.Integer, server_default=sa.text("1"), nullable=False),
        sa.Column("rebuilding", sa.Boolean, server_default=sa.text("false"), nullable=False),
        sa.Column("trend_changed", sa.BigInteger, server_default=sa.text("0"), nullable=False),
        sa.Column("catalog_changed", sa.BigInteger, server_default=sa.text("0"), nullable=False),
        sa.Column("vectors_changed", sa.BigInteger, server_default=sa.text("0"), nullable=False),
        sa.Column("output_lost", sa.BigInteger, server_default=sa.text("0"), nullable=False),
    )
    op.create_table("trend", sa.Column("data", sa.LargeBinary))
    op.create_table(
        "users",
        sa.Column("key", sa.BigInteger, sa.Identity(), nullable=False),
        sa.Column("event_count", sa.BigInteger, server_default=sa.text("0"), nullable=False),
        sa.Column("last_active", sa.BigInteger, server_default=sa.text("0"), nullable=False),
        sa.Column("revision", sa.BigInteger, server_default=sa.text("0"), nullable=False),
        sa.Column("ranked_at", sa.BigInteger, server_default=sa.text("0"), nullable=False),
        sa.Column("basis", sa.BigInteger, server_default=sa.text("0"), nullable=False),
        sa.Column("weights_version", sa.Integer, server_default=sa.text("0"), nullable=False),
        sa.Column("model_version", sa.Integer, server_default=sa.text("0"), nullable=False),
        sa.Column("bot", sa.Boolean, server_default=sa.text("false"), nullable=False),
        sa.Column("personal", sa.Boolean, server_default=sa.text("false"), nullable=False),
        sa.Column("stale", sa.Boolean, server_default=sa.text("true"), nullable=False),
        sa.Column("id", sa.Text(collation="C"), nullable=False),
        sa.Column("vector", sa.LargeBinary, server_default=sa.text("''"), nullable=False),
        sa.Column("factor", sa.LargeBinary, server_default=sa.text("''"), nullable=False),
        sa.Column("list", sa.LargeBinary, server_default=sa.text("''"), nullable=False),
        sa.PrimaryKeyConstraint("key"),
        sa.UniqueConstraint("id"),
    )
    op.create_table(
        "model_chunks",
        sa.Column("version", sa.Integer, nullable=False),
        sa.Column("position", sa.Integer, autoincrement=False, nullable=False),
        sa.Column("data", sa.LargeBinary, nullable=False),
        sa.ForeignKeyConstraint(["version"], ["models.version"], ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("version", "position"),
    )
    # Room on each page lets a batch update rows in place. Packed numbers hardly compress, so nothing tries.
    op.execute("ALTER TABLE users SET (fillfactor = 50, toast_tuple_target = 8160)")
    for table, column in [("users", "vector"), ("observations", "data"), ("model_chunks", "data"), ("trend", "data")]:
        op.execute(f"ALTER TABLE {table} ALTER {column} SET STORAGE EXTERNAL")
    # These hold few rows but large ones, which the default threshold of 50 dead rows would leave to pile up.
    for table in ["trend", "observations", "model_chunks"]:
        op.execute(f"ALTER TABLE {table} SET (autovacuum_vacuum_threshold = 2)")
