"""What the trend must count again when several users turn out to be one."""

import numpy as np
import polars as pl
from numpy.typing import NDArray

from streamrec.history.entry import LIKE, NEVER
from streamrec.history.histories import Histories
from streamrec.history.observations import OBSERVATION


def observe_merge(before: Histories, merged_into: NDArray[np.intp], after: Histories) -> NDArray[np.void]:
    """Observations that turn the likings of `before` into those of `after`, where `merged_into` puts each row.

    An item that both a device and its account liked then counts for one user. No item follows another in them.
    """
    likings = pl.concat([_likings(before, merged_into, -1), _likings(after, np.arange(len(after)), 1)])
    net = likings.group_by("user", "item", "time", maintain_order=True).agg(pl.sum("sign"))
    signs = net["sign"].to_numpy()
    item, time, sign = (np.repeat(net[name].to_numpy(), np.abs(signs)) for name in ("item", "time", "sign"))
    seen = np.empty(len(item), OBSERVATION)
    seen["item"], seen["time"], seen["displaced"], seen["follows"] = item, time, time, -1
    seen["liked"], seen["was_liked"], seen["old_time"] = sign > 0, sign < 0, np.where(sign < 0, time, NEVER)
    return seen


def _likings(histories: Histories, users: NDArray[np.intp], sign: int) -> pl.DataFrame:
    entries = histories.entries[: histories.starts[-1]]
    liked = entries["opinion"] == LIKE
    columns = {"user": np.repeat(users, histories.lengths), "item": entries["item"], "time": entries["last_liked"]}
    return pl.DataFrame({name: column[liked] for name, column in columns.items()}).with_columns(sign=sign)
