"""Keys for the items that impressions name. They are apart from the catalogue, which being shown adds nothing to."""

import numpy as np
from numpy.typing import NDArray

from streamrec.store.columns import Array, fetch_columns
from streamrec.store.database import Transaction, cursor

UNKNOWN = -1

_CREATE = """
INSERT INTO shown_items (id) SELECT id FROM unnest(%b::text[]) wanted (id)
WHERE NOT EXISTS (SELECT FROM shown_items WHERE shown_items.id = wanted.id)
"""
_KEYS = "SELECT (SELECT key FROM shown_items WHERE id = wanted) AS key FROM unnest(%b::text[]) wanted OFFSET 0"
_IN_CATALOG = f"""
SELECT coalesce((SELECT items.key FROM shown_items JOIN items USING (id) WHERE shown_items.key = wanted), {UNKNOWN})
AS key FROM unnest(%b::int4[]) wanted OFFSET 0
"""


def give_keys(tx: Transaction, ids: list[str]) -> NDArray[np.int32]:
    """The key of each of these distinct ids. The caller holds the lock of `outcome_state`."""
    wanted = Array(ids)
    cursor(tx).execute(_CREATE, [wanted])
    return fetch_columns(tx, _KEYS, [wanted], {"key": "i4"})["key"]


def in_catalog(tx: Transaction, keys: NDArray[np.int32]) -> NDArray[np.int32]:
    """For each key, that of the same item in the catalogue, or UNKNOWN."""
    distinct, places = np.unique(keys, return_inverse=True)
    return fetch_columns(tx, _IN_CATALOG, [Array(distinct)], {"key": "i4"})["key"][places]


def ids_of(tx: Transaction, keys: NDArray[np.int32]) -> dict[int, str]:
    query = "SELECT key, id FROM shown_items WHERE key = ANY(%b::int4[])"
    return dict(cursor(tx).execute(query, [Array(np.unique(keys))]).fetchall())
