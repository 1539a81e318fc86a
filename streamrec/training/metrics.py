"""Ranking metrics, and intervals bootstrapped by user.

`lists` is always (rows, k) item keys, best first, padded with -1.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from streamrec.history.histories import Histories

MISSED = -1


class Estimate(NamedTuple):
    """A figure, with its interval."""

    value: float
    low: float  # of a 95% interval
    high: float

    @property
    def exceeds_its_error(self) -> bool:
        """Whether it is above 0 by about one standard error."""
        return self.value > (self.high - self.low) / 4


def positions(lists: NDArray, relevant: Histories) -> NDArray[np.int16]:
    """For each entry of `relevant`, its place from 0 in its row's list, or MISSED."""
    found = np.repeat(lists, relevant.lengths, axis=0) == relevant.entries["item"][:, None]
    return np.where(found.any(axis=1), found.argmax(axis=1), MISSED).astype(np.int16)


def is_target(starts: NDArray[np.int64], items: NDArray[np.int32], relevant: Histories) -> NDArray[np.bool_]:
    """For each of `items`, which `starts` cuts into rows, whether its row of `relevant` holds it."""
    rows = np.arange(len(relevant)) << 32
    wanted = np.append(np.repeat(rows, relevant.lengths) | relevant.entries["item"], np.iinfo(np.int64).max)
    given = np.repeat(rows, np.diff(starts)) | items
    return wanted[np.searchsorted(wanted, given)] == given


def gains(places: NDArray) -> NDArray[np.float64]:
    """The NDCG of each place, for a list judged against that one item."""
    return np.where(places == MISSED, 0.0, 1 / np.log2(np.maximum(places, 0) + 2.0))


def ndcg(lists: NDArray, relevant: Histories) -> NDArray[np.float64]:
    """Each row's NDCG against all its relevant items; 0 for a row with none."""
    ideal = np.cumsum(gains(np.arange(lists.shape[1])))
    best = ideal[np.clip(relevant.lengths, 1, len(ideal)) - 1]
    return _row_sums(gains(positions(lists, relevant)), relevant) / best


def recall(lists: NDArray, relevant: Histories) -> NDArray[np.float64]:
    """The share of each row's relevant items that its list holds; 0 for a row with none."""
    return _row_sums(positions(lists, relevant) != MISSED, relevant) / np.maximum(relevant.lengths, 1)


def coverage(lists: NDArray, catalogue: int) -> float:
    """The share of `catalogue` items that appear in any list."""
    return int(np.count_nonzero(np.bincount(lists[lists >= 0]))) / max(catalogue, 1)


def bootstrap(
    values: NDArray, users: NDArray | None = None, *, over: NDArray | None = None, rounds: int = 400, seed: int = 0
) -> Estimate:
    """The mean of `values`, or its ratio to the mean of `over`; NaN when there is nothing to divide by.

    Whole users are resampled. Without `users`, each value is one user's.
    """
    user = np.arange(len(values)) if users is None else np.unique(users, return_inverse=True)[1]
    sums = np.stack([np.bincount(user, values), np.bincount(user, over)], axis=1).astype(np.float64)
    total, divisor = sums.sum(axis=0)
    if divisor == 0:
        return Estimate(np.nan, np.nan, np.nan)
    rng = np.random.default_rng(seed)
    drawn = np.array([_times_drawn(len(sums), rng) @ sums for _ in range(rounds)])
    drawn = drawn[drawn[:, 1] != 0]
    return Estimate(float(total / divisor), *np.quantile(drawn[:, 0] / drawn[:, 1], [0.025, 0.975]).tolist())


def bootstrap_coverage(lists: NDArray, users: NDArray, catalogue: int, rounds: int = 100, seed: int = 0) -> Estimate:
    """`coverage`, given each list's user. A resample can only lose items, so its spread is centred on the estimate."""
    user, filled = np.unique(users, return_inverse=True)[1], lists >= 0
    if not filled.any():
        return Estimate(0.0, 0.0, 0.0)
    shown = csr_array((np.ones(filled.sum(), np.float32), (lists[filled], np.repeat(user, filled.sum(axis=1)))))
    rng = np.random.default_rng(seed)
    weights = (_times_drawn(shown.shape[1], rng).astype(np.float32) for _ in range(rounds))
    drawn = np.array([np.count_nonzero(shown @ weight) for weight in weights]) / catalogue
    value = coverage(lists, catalogue)
    return Estimate(value, *np.clip(value + np.quantile(drawn - np.median(drawn), [0.025, 0.975]), 0, 1).tolist())


def _times_drawn(users: int, rng: np.random.Generator) -> NDArray[np.int64]:
    return np.bincount(rng.integers(users, size=users), minlength=users)


def _row_sums(values: NDArray, rows: Histories) -> NDArray[np.float64]:
    return np.bincount(np.repeat(np.arange(len(rows)), rows.lengths), values, len(rows)).astype(np.float64)
