"""Finds the item that a tombstone's key names."""

from collections.abc import Callable

import msgspec

from streamrec.events.fields.cells import cell_id
from streamrec.events.fields.documents import UNREADABLE
from streamrec.events.fields.paths import find_name
from streamrec.settings.sources import EACH_PREFIX, Join, Source


def item_in_key(key: bytes | None, source: Source, deserialize: Callable[[], object] | None) -> str:
    """A key is the id as text, or a record with the id's fields, as change data capture sends. Raises ValueError."""
    if not key:
        raise ValueError("the record has neither a value nor a key")
    found: object = key
    if key.startswith(b"\0") and deserialize:
        found = deserialize()
    elif (unframed := key[5:] if key.startswith(b"\0") else key).startswith(b"{"):
        try:
            found = msgspec.json.decode(unframed)
        except UNREADABLE:
            found = key  # such as a GUID in braces
    try:
        item_id = _id_in(found, source) if isinstance(found, dict) else cell_id(found)
    except ValueError as error:
        raise ValueError(f"the tombstone's key {error}") from None
    if not item_id:
        raise ValueError(f"the tombstone's key does not hold {' or '.join(source.paths('item_id'))}")
    return item_id


def _id_in(fields: dict[str, object], source: Source) -> str | None:
    """A key has no envelope, so the path `after.sku` stands for its field `sku`."""
    if fields.keys() == {"schema", "payload"} and isinstance(payload := fields["payload"], dict):
        fields = payload  # Kafka Connect's JSON with schemas
    for choice in source.choices("item_id"):
        paths, separator = (choice.join, choice.separator) if isinstance(choice, Join) else ((choice,), "")
        names = (find_name(fields, path.rpartition(".")[2]) for path in paths if not path.startswith(EACH_PREFIX))
        parts = [text for name in names if name is not None and (text := cell_id(fields[name]))]
        if len(parts) == len(paths):
            return separator.join(parts)
    return None
