"""Erasing users' impressions and counts, from the queue and from the report's totals too."""

import polars as pl

from streamrec.services.writing import user_sums
from streamrec.store import impressions, outcome_queue, outcome_state, totals, user_counts
from streamrec.store.database import Transaction

_SHOWN = pl.Schema({"user_id": pl.String(), "time": pl.Int64(), "identity": pl.Int64()})


def begin(tx: Transaction) -> None:
    """Keep the roll-up out. This comes before any user is locked."""
    user_sums.warm_up()
    outcome_state.lock(tx)


def erase(tx: Transaction, ids: list[str], until: int) -> tuple[set[str], pl.DataFrame]:
    """Delete all that is held under these distinct ids, whose users are locked.

    Returns the ids that had impressions; and the `user_id`, `time` and `identity` of those dated after `until`, in µs.
    """
    had, ahead, mentioned = set[str](), [pl.DataFrame(schema=_SHOWN)], pl.col("user_id").is_in(ids)

    def note(shown: pl.DataFrame) -> None:
        had.update(shown["user_id"].unique())
        ahead.append(shown.filter(pl.col("time") > until).select(_SHOWN.names()))

    for queued in outcome_queue.mentioning(tx, ids):
        if queued.kind == outcome_queue.IMPRESSIONS:
            note(queued.rows.filter(mentioned))
        outcome_queue.replace(tx, queued.id, queued.rows.filter(~mentioned))
    for users in impressions.parts_of(impressions.counts(tx, ids)):
        held, some = impressions.read(tx, ids[users]), pl.Series(ids[users], dtype=pl.String)
        note(pl.DataFrame(held.records[["time", "identity"]]).with_columns(user_id=some.gather(held.user)))
        totals.add(tx, user_sums.change_in_totals(user_counts.read(tx, ids[users]), user_sums.NO_CELLS))
    impressions.delete(tx, ids)
    user_counts.delete(tx, ids)
    return had, pl.concat(ahead)
