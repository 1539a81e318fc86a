"""What exports read that nothing else does. Each `tx` is a snapshot."""

from collections.abc import Iterator
from typing import Literal

import numpy as np
import polars as pl
from numpy.typing import NDArray

from streamrec.events.batch import ALIAS_COLUMNS
from streamrec.store.columns import Array, fetch_columns
from streamrec.store.database import Transaction, cursor

_ROWS_AT_ONCE = 20_000
# As a plain join, each batch would scan the whole table.
_IDS = "SELECT wanted, id FROM unnest(%b::int8[]) wanted, LATERAL (SELECT id FROM {} WHERE key = wanted OFFSET 0) own"
_EVENTS_OF_USER = """
SELECT (SELECT id FROM items WHERE key = item_key), type, (extract(epoch FROM at) * 1000000)::int8, value, identity,
       skipped
FROM events WHERE user_key = %s ORDER BY at, item_key, identity
"""
_EVENT_COLUMNS = pl.Schema(
    {
        "item_id": pl.String(),
        "type": pl.Int16(),
        "at": pl.Int64(),
        "value": pl.Float64(),
        "identity": pl.Int64(),
        "skipped": pl.Boolean(),
    }
)


def ids_of(tx: Transaction, table: Literal["users", "items"], keys: NDArray[np.integer]) -> pl.Series:
    """The id of each of these keys, which may repeat. Null for a key that has no row."""
    wanted = pl.Series(keys, dtype=pl.Int64)
    distinct = Array(wanted.unique().sort().to_numpy())
    found = fetch_columns(tx, _IDS.format(table), [distinct], {"wanted": "i8", "id": str})
    ids = pl.Series(found["id"], dtype=pl.String)
    return wanted.replace_strict(pl.Series(found["wanted"]), ids, default=None, return_dtype=pl.String)


def aliases(tx: Transaction) -> Iterator[pl.DataFrame]:
    """All of them, as ALIAS_COLUMNS, in batches."""
    return _batches(tx, "SELECT user_id, previous_id, at FROM aliases", [], ALIAS_COLUMNS)


def events_of(tx: Transaction, key: int) -> Iterator[pl.DataFrame]:
    """One user's events, oldest first, in batches. `type` and `at` are as in `LogRows`."""
    return _batches(tx, _EVENTS_OF_USER, [key], _EVENT_COLUMNS)


def _batches(tx: Transaction, query: str, parameters: list[object], schema: pl.Schema) -> Iterator[pl.DataFrame]:
    """The result stays in Postgres, under a cursor that ends with the transaction."""
    with cursor(tx).connection.cursor("export", binary=True) as found:
        found.execute(query, parameters)
        while rows := found.fetchmany(_ROWS_AT_ONCE):
            yield pl.DataFrame(rows, schema, orient="row")
