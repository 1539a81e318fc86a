"""The tables of impressions and of the report's counts. Days are counted from 1970, in UTC.

A user may have impressions and no row in `users`, so these tables know users by id.
"""

import sqlalchemy as sa

from streamrec.store.schema import metadata as metadata

_ID = sa.Text(collation="C")

# One row. Only the holder of its lock changes these tables, apart from appending to the queue.
outcome_state = sa.Table(
    "outcome_state",
    metadata,
    sa.Column("created", sa.BigInteger, nullable=False),  # µs; imported events from before then are not counted
    sa.Column("first_day", sa.Integer, nullable=False, server_default="0"),  # earlier impressions have expired
)

outcome_queue = sa.Table(
    "outcome_queue",
    metadata,
    sa.Column("id", sa.BigInteger, sa.Identity(), primary_key=True),
    sa.Column("queued_at", sa.DateTime(timezone=True), nullable=False, server_default=sa.text("now()")),
    sa.Column("size", sa.Integer, nullable=False),
    sa.Column("kind", sa.Text, nullable=False),
    sa.Column("groups", sa.Text, nullable=False),
    sa.Column("data", sa.LargeBinary, nullable=False),
)

report_groups = sa.Table(
    "report_groups",
    metadata,
    sa.Column("key", sa.Integer, sa.Identity(), primary_key=True),
    sa.Column("slot", sa.Text, nullable=False),
    sa.Column("experiment", sa.Text),
    sa.Column("variant", sa.Text),
    sa.Column("started", sa.BigInteger, nullable=False),
)

impressions = sa.Table(
    "impressions",
    metadata,
    sa.Column("user_id", _ID, primary_key=True),
    sa.Column("day", sa.Integer, primary_key=True),
    sa.Column("data", sa.LargeBinary, nullable=False),
    sa.Index("impressions_day", "day"),
)

shown_items = sa.Table(
    "shown_items",
    metadata,
    sa.Column("key", sa.Integer, sa.Identity(), primary_key=True),
    sa.Column("id", _ID, nullable=False, unique=True),
)

user_counts = sa.Table(
    "user_counts",
    metadata,
    sa.Column("user_id", _ID, primary_key=True),
    sa.Column("data", sa.LargeBinary, nullable=False),
)

report_totals = sa.Table(
    "report_totals",
    metadata,
    *(sa.Column(name, sa.Integer, primary_key=True) for name in ("group_key", "day", "figure")),
    *(sa.Column(name, sa.Double, nullable=False) for name in ("sum", "squares", "products")),
)
