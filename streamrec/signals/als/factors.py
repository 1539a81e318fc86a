"""A fitted model's item factors: fold-in and top-k retrieval."""

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from time import perf_counter
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import NDArray

from streamrec.arrays.jit import in_chunks
from streamrec.arrays.simd import padded, zero_rows
from streamrec.errors import StreamrecError
from streamrec.history.histories import Histories
from streamrec.signals.als.basis import eigenbasis, gram_of, serial_blas, transform
from streamrec.signals.als.foldin import Basis, solve
from streamrec.signals.als.index import Index, build_graph
from streamrec.signals.als.interactions import Interactions, positions_of
from streamrec.signals.als.params import AlsParams
from streamrec.signals.als.reference import influence_reference
from streamrec.signals.als.scan import Scan

ALL_AVAILABLE = np.zeros(0, np.bool_)
LEAST_RECALL = 0.99
_USERS_PER_TASK = 512
_SAMPLE_USERS = 1000
_RECALL_MARGIN = 0.002  # the sample is not everyone
_SEARCH_WIDTHS = [int(32 * 1.5**step) for step in range(13)]  # beyond 2k


@dataclass(frozen=True, eq=False)
class Factors:
    """The item side of an iALS model. Immutable, and safe to share between threads."""

    als_params: AlsParams
    keys: NDArray[np.int32]
    padded_items: NDArray[np.float32]  # row i belongs to keys[i]; in the eigenbasis of their Gram matrix
    index: Index | None = None  # only where it serves lists
    index_report: dict[str, Any] = field(default_factory=dict)

    @classmethod
    def of(cls, als_params: AlsParams, keys: NDArray, items: NDArray) -> Self:
        """From an (items, d) matrix in any basis."""
        if items.shape != (len(keys), als_params.factors):
            raise ValueError(
                f"a matrix of {items.shape} does not fit {len(keys)} items and {als_params.factors} factors"
            )
        rows = _finite(padded(items))
        with serial_blas():
            transform(rows, eigenbasis(gram_of(rows), als_params.factors)[1])
        return cls(als_params, np.asarray(keys, np.int32), rows)

    @property
    def items(self) -> NDArray[np.float32]:
        """(items, d). A score is `items[row] @ user`."""
        return self.padded_items[:, : self.als_params.factors]

    @cached_property
    def row_of_key(self) -> NDArray[np.int32]:
        """-1 for a key that the model lacks. It ends at the model's highest key; `rows_of` takes any."""
        return positions_of(self.keys)

    @cached_property
    def gram(self) -> NDArray[np.float64]:
        return gram_of(self.items)

    @cached_property
    def _basis(self) -> Basis:
        spectrum = np.einsum("ij,ij->j", self.padded_items, self.padded_items, dtype=np.float64)
        return Basis(self.als_params, spectrum.astype(np.float32), len(self.keys))

    @cached_property
    def scale(self) -> NDArray[np.float32]:
        """√D. Items divided by it and users multiplied keep their scores, but prune and index far better."""
        return np.sqrt(
            self._basis.spectrum[: self.als_params.factors] + np.float32(self.als_params.ridge(1, len(self.keys)))
        )

    @cached_property
    def directions(self) -> NDArray[np.float32]:
        """(items + 1, padded d): each item's factor at length 1, and then a row of zeros."""
        rows = zero_rows(len(self.keys) + 1, self.als_params.factors)
        np.divide(self.padded_items, np.linalg.norm(self.items, axis=1, keepdims=True) + 1e-12, out=rows[:-1])
        return rows

    @cached_property
    def _scan(self) -> Scan:
        return Scan.of(self.keys, self.padded_items, self.scale)

    def rows_of(self, keys: NDArray) -> NDArray[np.int32]:
        """Each key's row in `items`, or -1."""
        known = (keys >= 0) & (keys < len(self.row_of_key))
        rows = np.full(keys.shape, -1, np.int32)
        rows[known] = self.row_of_key[keys[known]]
        return rows

    def fold_in(self, histories: Histories, weights: NDArray[np.float32] | None = None) -> NDArray[np.float32]:
        """(users, d), given one recency weight for each entry. Zero for a user whom the model cannot place."""
        users, basis, row_of_key = zero_rows(len(histories), self.als_params.factors), self._basis, self.row_of_key

        def work(start: int, stop: int) -> None:
            rows = Interactions.of(histories.between(start, stop), row_of_key, self.als_params, weights)
            solve(rows, self.padded_items, basis, users[start:stop])

        in_chunks(work, len(histories), _USERS_PER_TASK)
        return np.ascontiguousarray(users[:, : self.als_params.factors])

    def top(
        self, users: NDArray, k: int, exclude: Histories | None = None, unavailable: NDArray[np.bool_] = ALL_AVAILABLE
    ) -> tuple[NDArray[np.int32], NDArray[np.float32]]:
        """Keys and scores, (users, k) each, best first, padded with key -1 and score 0. A zero user gets no items.

        `unavailable` is indexed by key, and may be short.
        """
        exclude = Histories.empty(len(users)) if exclude is None else exclude
        if users.shape != (wanted := (len(exclude), self.als_params.factors)):
            raise ValueError(f"users of {users.shape} do not fit {wanted[0]} rows and {wanted[1]} factors")
        scaled = np.multiply(users, self.scale, dtype=np.float32)
        if self.index is None or not 0 < k <= self.index.k:
            return self._scan.top(scaled, k, exclude, unavailable)
        keys, scores = self.index.top(scaled, k, exclude, unavailable)
        short = np.flatnonzero(keys[:, -1] < 0)
        keys[short], scores[short] = self._scan.top(scaled[short], k, exclude.take(short), unavailable)
        return keys, scores

    def vectors(self, keys: NDArray) -> NDArray[np.float32]:
        """(keys, d): these items' factors, which are 0 for any that the model lacks."""
        rows = self.rows_of(np.asarray(keys))
        return self.items[rows] * (rows >= 0)[:, None]

    def contributions(
        self, entries: NDArray[np.void], vectors: NDArray, weights: NDArray | None = None
    ) -> NDArray[np.float64]:
        """(vectors, entries): what each of one user's entries adds to each item's score. A row sums to the score."""
        return vectors @ influence_reference(self, entries, weights).T

    def arrays(self) -> dict[str, NDArray]:
        """The stored form, as named arrays."""
        about = json.dumps({"hyper": asdict(self.als_params), "index": self.index_report}).encode()
        arrays: dict[str, NDArray] = {"about": np.frombuffer(about, np.uint8), "keys": self.keys, "items": self.items}
        return arrays | ({"index": self.index.to_bytes()} if self.index else {})

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, NDArray]) -> Self:
        """The inverse of `arrays`. Raises StreamrecError if they do not fit each other, or are not finite."""
        about = json.loads(arrays["about"].tobytes())
        als_params, report = AlsParams(**about["hyper"]), about["index"]
        keys, items = np.array(arrays["keys"]), arrays["items"]
        if items.shape != (len(keys), als_params.factors):
            raise StreamrecError("the model's factors do not fit its items")
        factors = cls(als_params, keys, _finite(padded(items)))
        index = None
        if "index" in arrays:
            index = Index.from_bytes(arrays["index"], report["k"], report["ef"], keys, factors.items, factors.scale)
        return factors.served_by(index, report)

    def served_by(self, index: Index | None, report: dict[str, Any]) -> Self:
        """A copy with this index. What lists need is derived now, so that no first list waits for it."""
        copy = replace(self, index=index, index_report=report)
        vars(copy).update(_scan=self._scan, _basis=self._basis, row_of_key=self.row_of_key)
        return copy


def _finite(items: NDArray[np.float32]) -> NDArray[np.float32]:
    if not np.isfinite(items).all():
        raise StreamrecError("the model's factors are not finite")
    return items


def with_index(
    factors: Factors,
    sample: Histories,
    k: int,
    retrieval: Literal["auto", "exact", "index"] = "auto",
    weights: NDArray[np.float32] | None = None,
) -> Factors:
    """Build the index, measure it on `sample`'s top k, and keep it if it is to serve. See `index_report`.

    `weights` are as for `fold_in`, so that the index is measured on the factors that it will be asked about.
    """
    exact = factors.served_by(None, {})
    started = perf_counter()
    graph = build_graph(exact.keys, exact.items, exact.scale, exact.als_params.seed)
    build_seconds = perf_counter() - started

    chosen = np.random.default_rng(exact.als_params.seed).permutation(len(sample))[:_SAMPLE_USERS]
    users, sample = exact.fold_in(sample, weights)[chosen], sample.take(chosen)
    truth, scan_seconds = _timed_top(exact, users, k, sample)
    for ef in sorted({min(2 * k + extra, len(exact.keys)) for extra in _SEARCH_WIDTHS}):
        index = Index(graph, k, ef)
        keys, index_seconds = _timed_top(exact.served_by(index, {}), users, k, sample)
        recall = recall_of(keys, truth)
        # A wider search is slower still, so there is no use going on once the scan is far ahead.
        if recall >= LEAST_RECALL + _RECALL_MARGIN or (retrieval != "index" and index_seconds > 4 * scan_seconds):
            break
    # Within a fifth is a tie, which the exact answer wins.
    better = recall >= LEAST_RECALL and index_seconds < 0.8 * scan_seconds and users.any()
    serves = retrieval == "index" or (retrieval == "auto" and better)
    report = {
        "serves": "index" if serves else "exact",
        "k": k,
        "ef": ef,
        "recall": round(recall, 4),
        "users": int(users.any(axis=1).sum()),
        "index_microseconds": round(index_seconds * 1e6 / max(len(sample), 1), 1),
        "exact_microseconds": round(scan_seconds * 1e6 / max(len(sample), 1), 1),
        "build_seconds": round(build_seconds, 2),
    }
    return exact.served_by(index if serves else None, report)


def recall_of(found: NDArray[np.int32], truth: NDArray[np.int32]) -> float:
    """The share of the keys in `truth` that are in the same row of `found`."""
    owners = np.arange(len(truth))[:, None] << 32
    hits = np.isin((owners + truth)[truth >= 0], (owners + found)[found >= 0])
    return float(hits.mean()) if len(hits) else 1.0


def _timed_top(factors: Factors, users: NDArray, k: int, sample: Histories) -> tuple[NDArray, float]:
    factors.top(users[:16], k)  # compiles, off the clock
    started = perf_counter()
    return factors.top(users, k, sample)[0], perf_counter() - started
