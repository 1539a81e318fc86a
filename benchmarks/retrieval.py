"""Top 20 at recall ≥ 0.99, against faiss and hnswlib used directly.

The factors are fitted to the public logs with the most items. `--skewed` and `--flat` simulate a million items instead,
with and without differences in popularity. Each peer is tuned on the very queries that it is timed on. Peers get the
factors both raw and in streamrec's scaling, which suits graphs.
"""

import sys
from collections.abc import Callable, Iterator

import faiss
import hnswlib
import numpy as np

from benchmarks import finish, ratio_text
from benchmarks.als_peers import QUICK, best_time, histories_of, likes
from streamrec.arrays.jit import allowed_cores
from streamrec.history.histories import Histories
from streamrec.signals.als.factors import LEAST_RECALL, recall_of, with_index
from streamrec.signals.als.ials import AlsParams, train

ITEMS = 20_000 if QUICK else 1_000_000
USERS, EVENTS, TASTES = ITEMS // 2, 15 * ITEMS, 200
LOGS = "groceries", "tracks", "news"
QUERIES, K = 2000, 20
WIDTHS = [int(K * 1.5**step) for step in range(15)]

Searches = Iterator[tuple[str, Callable[[np.ndarray], np.ndarray]]]  # one index's settings, cheapest first


def simulated_log(flat: bool) -> Histories:
    """Each user mixes three tastes. Every item is had at least once."""
    rng = np.random.default_rng(0)
    users, per_taste = rng.integers(USERS, size=EVENTS), ITEMS // TASTES
    tastes = rng.integers(TASTES, size=(USERS, 3))[users, rng.choice(3, EVENTS, p=[0.6, 0.3, 0.1])]
    ranks = rng.integers(per_taste, size=EVENTS) if flat else (per_taste ** rng.random(EVENTS)).astype(np.int64) - 1
    items = rng.permutation(ITEMS)[tastes * per_taste + ranks]
    return likes(np.append(users, rng.integers(USERS, size=ITEMS)), np.append(items, np.arange(ITEMS)))


def hnswlib_graph(items: np.ndarray) -> Searches:
    index = hnswlib.Index("ip", items.shape[1])
    index.init_index(len(items), M=16, ef_construction=100)
    index.add_items(items, num_threads=allowed_cores())
    for ef in WIDTHS:
        index.set_ef(ef)
        yield f"ef {ef}", lambda queries: index.knn_query(queries, K, num_threads=allowed_cores())[0]


def faiss_graph(items: np.ndarray) -> Searches:
    index = faiss.IndexHNSWFlat(items.shape[1], 16, faiss.METRIC_INNER_PRODUCT)
    index.hnsw.efConstruction = 100
    index.add(items)
    for index.hnsw.efSearch in WIDTHS:
        yield f"ef {index.hnsw.efSearch}", lambda queries: index.search(queries, K)[1]


def faiss_lists(items: np.ndarray) -> Searches:
    index = faiss.index_factory(items.shape[1], f"IVF{int(2 * len(items) ** 0.5)},Flat", faiss.METRIC_INNER_PRODUCT)
    index.train(items)
    index.add(items)
    for index.nprobe in [1, 2, 3, 5, 8, 12, *WIDTHS]:
        yield f"nprobe {index.nprobe}", lambda queries: index.search(queries, K)[1]


def faiss_flat(items: np.ndarray) -> Searches:
    yield "exact", lambda queries: faiss.knn(queries, items, K, faiss.METRIC_INNER_PRODUCT)[1]


def time_to_recall(name: str, searches: Searches, queries: np.ndarray, truth: np.ndarray, limit: float) -> float:
    """Seconds at the cheapest setting with enough recall, or infinity if that is over `limit`."""
    for setting, search in searches:
        seconds, found = best_time(lambda search=search: search(queries))
        recall = recall_of(found.astype(np.int32), truth)
        if recall >= LEAST_RECALL or seconds > limit:
            print(f"{name}, {setting}: {seconds / len(queries) * 1e6:.1f} µs a user at recall {recall:.4f}")
            return seconds if recall >= LEAST_RECALL else np.inf
    print(f"{name}: never reaches the recall")
    return np.inf


def compare(histories: Histories) -> tuple[float, float]:
    """How many times as fast as the fastest peer, and at what recall."""
    drawn = np.random.default_rng(0).permutation(len(histories))
    factors = with_index(train(histories, AlsParams(64)), histories.take(drawn[-QUERIES:]), K)
    users = factors.fold_in(histories.take(drawn[:QUERIES]))
    users, items = users[users.any(axis=1)], factors.items.copy()
    truth = faiss.knn(users, items, K, faiss.METRIC_INNER_PRODUCT)[1].astype(np.int32)

    factors.top(users[:16], K)  # compiles
    seconds, (keys, _) = best_time(lambda: factors.top(users, K))
    recall, micros = recall_of(keys, truth), seconds / len(users) * 1e6
    print(f"streamrec: {micros:.1f} µs a user of {len(items):,} items at recall {recall:.4f}; {factors.index_report}")

    forms, times = {"raw": (items, users), "scaled": (items / factors.scale, users * factors.scale)}, {}
    for peer, form in [
        (faiss_flat, "raw"),
        (faiss_lists, "raw"),
        (faiss_lists, "scaled"),
        (faiss_graph, "scaled"),
        (hnswlib_graph, "raw"),
        (hnswlib_graph, "scaled"),
    ]:
        name, (matrix, queries) = f"{peer.__name__.replace('_', ' ')} ({form})", forms[form]
        queries = queries / np.linalg.norm(queries, axis=1, keepdims=True)
        times[name] = time_to_recall(name, peer(matrix), queries, truth, min(times.values(), default=np.inf))

    return min(times.values()) / seconds, recall


def main() -> None:
    faiss.omp_set_num_threads(allowed_cores())
    shapes = [shape for shape in ("skewed", "flat") if f"--{shape}" in sys.argv]
    runs = {name: compare(simulated_log(name == "flat") if shapes else histories_of(name)) for name in shapes or LOGS}
    missed = [f"recall ≥ 0.99 on {name}" for name, (_, recall) in runs.items() if recall < LEAST_RECALL]
    missed += [f"1× the fastest peer on {name}" for name, (ratio, _) in runs.items() if ratio < 1 and not QUICK]
    figures = ", ".join(f"{name} {ratio_text(ratio)}×" for name, (ratio, _) in runs.items())
    finish("retrieval", f"{figures} the fastest peer", missed)


if __name__ == "__main__":
    main()
