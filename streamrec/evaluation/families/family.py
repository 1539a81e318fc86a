"""The interface that every model family implements."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, fields, is_dataclass
from typing import Any, Literal, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

Task = Literal["ranking", "rating"]
Trial = Mapping[str, Any]


class Ranker(Protocol):
    def scores(self, users: NDArray) -> NDArray[np.float32]:
        """Return (len(users), items) scores; higher is better."""


class Rater(Protocol):
    def predict(self, users: NDArray, items: NDArray, times: NDArray) -> NDArray[np.floating]:
        """Predict a rating for each (user, item, time in µs), even for a user or item with none in training."""


class Shape(NamedTuple):
    """The size of the training data. `entries` counts events or ratings."""

    users: int
    items: int
    entries: int

    def dense_bytes(self, width: int) -> int:
        """Return the bytes of `width` float32 values for each user and each item."""
        return 4 * width * (self.users + self.items)


@dataclass(frozen=True)
class Family:
    """A method for one task. A method that serves both tasks is two families of one name."""

    name: str
    task: Task
    fit: Callable[..., Any]  # (Interactions, **trial) -> Ranker, or (Ratings, **trial) -> Rater
    trials: Sequence[Trial]  # the settings to tune over; the first serves when nothing can be validated
    table_bytes: Callable[[Shape, Trial], int] = lambda shape, trial: 0  # at a fit's peak, the data aside


def size_of(model: object) -> int:
    """Return the bytes in the arrays of a fitted model, nested dataclasses included."""
    if isinstance(model, np.ndarray):
        return model.nbytes
    if isinstance(model, csr_array):
        return model.data.nbytes + model.indices.nbytes + model.indptr.nbytes
    return sum(size_of(getattr(model, field.name)) for field in fields(model)) if is_dataclass(model) else 0
