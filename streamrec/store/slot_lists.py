"""The lists of the pushed slots other than `default`, which share one column and the revision of their user's row."""

import zlib
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamrec.arrays.ragged import Ragged
from streamrec.settings.slots import DEFAULT_SLOT
from streamrec.store.users import SCORED_ITEM, SLOT_ITEM, Users

_EMPTY = -1  # as the one item of a list that has none, which tells it from a list that was never made


class SlotLists(NamedTuple):
    items: NDArray[np.int32]  # (users, k), padded with -1
    scores: NDArray[np.float32]
    personal: NDArray[np.bool_]


def pack(lists: Mapping[str, SlotLists], users: int) -> Ragged:
    """A row of SLOT_ITEM for each user, from the lists by slot."""
    parts, kept = [np.empty((users, 0), SLOT_ITEM)], [np.empty((users, 0), np.bool_)]
    for name, (items, scores, personal) in sorted(lists.items()):
        parts.append(part := np.empty(items.shape, SLOT_ITEM))
        part["slot"], part["item"], part["score"], part["personal"] = _code(name), items, scores, personal[:, None]
        kept.append((items != _EMPTY) | (np.arange(items.shape[1]) == 0))
    keep = np.hstack(kept)
    return Ragged.from_lengths(keep.sum(axis=1), np.hstack(parts)[keep])


def in_slot(rows: Users, name: str) -> tuple[NDArray[np.bool_], Users]:
    """Which rows have a list in this slot; and those rows, with that list as their `list` and `personal`."""
    if name == DEFAULT_SLOT:
        return np.ones(len(rows), np.bool_), rows
    own = rows.slot_lists.where(rows.slot_lists.entries["slot"] == _code(name))
    has = own.lengths > 0
    personal, own = own.entries["personal"][own.starts[:-1][has]], own.where(own.entries["item"] != _EMPTY)
    listed = np.empty(len(own.entries), SCORED_ITEM)
    listed["item"], listed["score"] = own.entries["item"], own.entries["score"]
    lists = Ragged.from_lengths(own.lengths[has], listed)
    return has, Users(vars(rows.where(has)) | {"list": lists, "personal": personal})


def _code(name: str) -> int:
    return zlib.crc32(name.encode())
