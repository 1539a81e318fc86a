"""Fold-in and top 20 for a batch of users, against implicit's `recommend(recalculate_user=True)`.

Both use the same item factors and cores. implicit gets the best of one or all BLAS threads, and of two batch sizes.
"""

from itertools import product

import numpy as np
from threadpoolctl import threadpool_limits

from benchmarks import finish, ratio_text
from benchmarks.als_peers import LOGS, QUICK, WIDTHS, best_time, confidences, histories_of, implicit_model
from streamrec.arrays.jit import allowed_cores
from streamrec.signals.als.factors import recall_of
from streamrec.signals.als.ials import AlsParams, train

USERS = 500 if QUICK else 10_000
K = 20


def compare(log: str, als_params: AlsParams) -> tuple[float, float]:
    """How many times as fast as implicit, and the share of its items that streamrec also lists."""
    histories = histories_of(log)
    factors = train(histories, als_params)
    chosen = np.random.default_rng(0).permutation(len(histories))[:USERS]
    batch, matrix = histories.take(chosen), confidences(histories, als_params)[chosen]
    with threadpool_limits(1, "blas"):
        peer = implicit_model(als_params)
    peer.item_factors = factors.items.copy()

    def ours() -> np.ndarray:
        return factors.top(factors.fold_in(batch), K, batch)[0]

    def theirs(size: int) -> np.ndarray:
        parts = [matrix[start : start + size] for start in range(0, len(chosen), size)]
        return np.vstack([peer.recommend(np.arange(p.shape[0]), p, K, recalculate_user=True)[0] for p in parts])

    ours()  # compiles
    seconds, keys = best_time(ours)
    runs = []
    for threads, size in product({1, allowed_cores()}, (1000, USERS)):
        with threadpool_limits(threads, "blas"):
            runs.append(best_time(lambda size=size: theirs(size)))
    peer_seconds, peer_keys = min(runs, key=lambda run: run[0])
    agreement = recall_of(peer_keys, keys)
    print(
        f"{log} d={als_params.factors}: implicit {peer_seconds / len(batch) * 1e6:.1f} µs a user, streamrec "
        f"{seconds / len(batch) * 1e6:.1f} µs: {ratio_text(peer_seconds / seconds)}×; {agreement:.2%} of items agree"
    )
    return peer_seconds / seconds, agreement


def main() -> None:
    runs = [compare(log, AlsParams(width, alpha=10, regularization=10)) for log, width in product(LOGS, WIDTHS)]
    ratios, agreements = np.array(runs).T
    missed = ["the same lists"] * int(agreements.min() < 0.995)
    if not QUICK:
        missed += ["4× on each log"] * int(ratios.min() < 4) + ["7× on average"] * int(ratios.mean() < 7)
    least, most, mean = map(ratio_text, (ratios.min(), ratios.max(), ratios.mean()))
    finish("foldin", f"{least}–{most}× implicit, {mean}× on average", missed)


if __name__ == "__main__":
    main()
