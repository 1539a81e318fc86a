"""What the model's benchmarks share: the logs as vectors, and the same problem put to the peers."""

import sys
from collections.abc import Callable
from time import perf_counter

import numpy as np
import polars as pl
from scipy.sparse import csr_matrix

from benchmarks import data_file
from streamrec.arrays.jit import allowed_cores
from streamrec.history.entry import STRENGTH_UNIT
from streamrec.history.histories import Events, Histories
from streamrec.signals.als.interactions import Interactions
from streamrec.signals.als.params import AlsParams

QUICK = "--quick" in sys.argv  # a small run, to check that the answers agree; its speeds are not judged
LOGS = ("listens", "news", "shop")
WIDTHS = (64,) if QUICK else (64, 128)


def likes(users: np.ndarray, items: np.ndarray) -> Histories:
    """Each pair as one event of strength 1."""
    strength, time = np.full(len(users), STRENGTH_UNIT), np.zeros(len(users), np.int64)
    return Histories.of(Events.untyped(users.astype(np.int32), items.astype(np.int32), strength, time), users.max() + 1)


def histories_of(log: str) -> Histories:
    """Users and items are numbered without gaps, so that a key is also a peer's column."""
    rows = pl.read_parquet(data_file(log), columns=["user_id", "item_id"], n_rows=30_000 if QUICK else None)
    return likes(*rows.select(pl.all().rank("dense") - 1).to_numpy().T)


def confidences(histories: Histories, als_params: AlsParams) -> csr_matrix:
    """The users × items matrix of c."""
    items = histories.entries["item"].max() + 1
    rows = Interactions.of(histories, np.arange(items, dtype=np.int32), als_params)
    return csr_matrix((rows.boosts + 1, rows.columns, rows.starts.astype(np.int32)), (len(histories), items))


def implicit_model(als_params: AlsParams):
    from implicit.cpu.als import AlternatingLeastSquares

    return AlternatingLeastSquares(
        als_params.factors,
        als_params.regularization,
        iterations=als_params.sweeps,
        num_threads=allowed_cores(),
        random_state=0,
    )


def best_time(work: Callable[[], object], repeats: int = 3) -> tuple[float, object]:
    """The least seconds that `work` takes, and its result."""
    seconds = []
    for _ in range(1 if QUICK else repeats):
        started = perf_counter()
        result = work()
        seconds.append(perf_counter() - started)
    return min(seconds), result
