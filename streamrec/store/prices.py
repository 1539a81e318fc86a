"""Items' prices, for the report's revenue."""

import msgspec
import numpy as np
from numpy.typing import NDArray

from streamrec.events.fields.paths import find_name
from streamrec.store.columns import Array
from streamrec.store.database import Transaction, cursor

_NUMBERS = """
SELECT items.key, jsonb_object_agg(name, value)::text FROM items, jsonb_each(attributes) attribute (name, value)
WHERE items.key = ANY(%b::int4[]) AND jsonb_typeof(value) = 'number' GROUP BY 1
"""


def of(tx: Transaction, keys: NDArray[np.int32]) -> NDArray[np.float64]:
    """For each item key, its attribute `price`. 0 where that is absent or not a number."""
    by_key = np.zeros(keys.max(initial=0) + 1)
    for key, text in cursor(tx).execute(_NUMBERS, [Array(np.unique(keys))]):
        numbers = msgspec.json.decode(text)
        by_key[key] = numbers.get(find_name(numbers, "price"), 0)
    return by_key[keys]
