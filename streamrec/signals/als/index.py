"""Approximate top-k from an hnswlib graph."""

from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Self

import hnswlib
import numpy as np
from numpy.typing import NDArray

from streamrec.arrays.jit import allowed_cores, kernel, read_only
from streamrec.errors import StreamrecError
from streamrec.history.histories import Histories

_LINKS = 16
_BUILD_EF = 100
_BUILD_BLOCK = 50_000
_RESULTS_PER_QUERY = 1_000_000  # bounds the memory of one call to hnswlib


def build_graph(keys: NDArray[np.int32], items: NDArray[np.float32], scale: NDArray, seed: int) -> hnswlib.Index:
    """A graph of `items / scale`, labelled by key."""
    graph = hnswlib.Index("ip", items.shape[1])
    graph.init_index(len(keys), M=_LINKS, ef_construction=_BUILD_EF, random_seed=seed % 2**32)
    # Keys often follow age and so popularity, and a graph built in such an order has far worse recall.
    order = np.random.default_rng(seed).permutation(len(keys))
    for start in range(0, len(order), _BUILD_BLOCK):
        rows = order[start : start + _BUILD_BLOCK]
        graph.add_items(items[rows] / scale, keys[rows], num_threads=allowed_cores())
    return graph


@dataclass(frozen=True, eq=False)
class Index:
    """An immutable graph. Each search fetches `ef` items, of which the best `k` have the measured recall."""

    graph: hnswlib.Index
    k: int
    ef: int

    def __post_init__(self) -> None:
        self.graph.set_ef(1)  # hnswlib searches as widely as the greater of this and the number fetched

    def top(
        self, users: NDArray[np.float32], k: int, exclude: Histories, unavailable: NDArray[np.bool_]
    ) -> tuple[NDArray[np.int32], NDArray[np.float32]]:
        """As `Scan.top`, but a list comes back short where the graph cannot be trusted to fill it."""
        keys, scores = np.full((len(users), k), -1, np.int32), np.zeros((len(users), k), np.float32)
        lengths = np.sqrt(np.einsum("ij,ij->i", users, users, dtype=np.float64))
        # A long history would use up most of what is fetched.
        wanted = np.flatnonzero((lengths > 0) & (exclude.lengths <= (self.ef - k) // 2))
        filters = *exclude.arrays, read_only(unavailable, np.bool_)
        step = max(1, _RESULTS_PER_QUERY // self.ef)
        pending = [wanted[start : start + step] for start in range(0, len(wanted), step)]
        while pending:
            rows = pending.pop()
            # Unit queries, because hnswlib ranks by 1 − x·y, in which small scores would all round to 1.
            queries = users[rows] / lengths[rows, None]
            try:
                labels, distances = self.graph.knn_query(queries, self.ef, num_threads=allowed_cores())
            except RuntimeError:  # one query that reaches too few items fails them all
                pending += np.array_split(rows, 2) if len(rows) > 1 else []
            else:
                _filter(rows, labels, distances, lengths, *filters, keys, scores)
        return keys, scores

    def to_bytes(self) -> NDArray[np.uint8]:
        """Raises StreamrecError if the temporary folder cannot hold the graph."""
        with TemporaryDirectory() as folder:
            path = Path(folder, "index")
            self.graph.save_index(str(path))
            if not path.exists() or path.stat().st_size != self.graph.index_file_size():  # hnswlib reports nothing
                raise StreamrecError(f"could not write the index under {path.parent.parent}; is the disk full?")
            return np.fromfile(path, np.uint8)

    @classmethod
    def from_bytes(
        cls, data: NDArray[np.uint8], k: int, ef: int, keys: NDArray[np.int32], items: NDArray, scale: NDArray
    ) -> Self:
        """Load a graph, and check that it is one of `items / scale`, as hnswlib accepts any width."""
        graph = hnswlib.Index("ip", items.shape[1])
        probes = np.linspace(0, len(keys) - 1, 16).astype(np.int64)
        try:
            with TemporaryDirectory() as folder:
                data.tofile(Path(folder, "index"))
                graph.load_index(str(Path(folder, "index")))
            fits = graph.element_count == len(keys) and np.allclose(
                graph.get_items(keys[probes]), items[probes] / scale, rtol=1e-4, atol=1e-30
            )
        except RuntimeError:
            fits = False
        if not fits:
            raise StreamrecError("the model's index is damaged, or belongs to other factors")
        return cls(graph, k, ef)


@kernel
def _filter(
    rows: NDArray,
    labels: NDArray,
    distances: NDArray,
    lengths: NDArray,
    starts: NDArray,
    entries: NDArray,
    unavailable: NDArray,
    keys: NDArray,
    scores: NDArray,
) -> None:
    for query, user in enumerate(rows):
        filled = 0
        for place in range(labels.shape[1] * 3 // 4):  # the tail of a search is its least reliable part
            key = np.int64(labels[query, place])
            excluded = key < len(unavailable) and unavailable[key]
            for at in range(starts[user], starts[user + 1]):
                excluded |= entries[at]["item"] == key
            if not excluded:
                keys[user, filled], scores[user, filled] = key, (1 - distances[query, place]) * lengths[user]
                filled += 1
                if filled == keys.shape[1]:
                    break
