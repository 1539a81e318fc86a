"""The same list for everyone: items by how many users like them, or by likes that fade with age."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from streamrec.evaluation.families.data import Interactions


@dataclass(frozen=True, eq=False)
class Counts:
    counts: NDArray[np.float32]

    def scores(self, users: NDArray) -> NDArray[np.float32]:
        return np.tile(self.counts, (len(users), 1))


def fit_popularity(data: Interactions) -> Counts:
    """Score each item by the number of users who like it."""
    return Counts(data.popularity.astype(np.float32))


def fit_trending(data: Interactions, half_lives: float) -> Counts:
    """Score items by likes that decay with age, such that the log spans `half_lives` half-lives.

    A user counts once for an item, at the time of their latest event on it.
    """
    liked = data.histories.entries[data.histories.entries["opinion"] > 0]
    age = liked["last_liked"].max() - liked["last_liked"]
    # A few stray early timestamps would otherwise stretch the span.
    weights = np.exp2(-half_lives * age / max(np.quantile(age, 0.99), 1))
    return Counts(np.bincount(liked["item"], weights, data.shape.items).astype(np.float32))
