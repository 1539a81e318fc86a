"""Time to come within 0.2% of the loss that implicit and irspack reach in 15 sweeps.

All three minimise the same loss on the same cores, with BLAS on one thread as the peers advise. Each is scored by the
same code, from its item factors. streamrec's time includes building its matrices; the peers are handed theirs.
"""

from dataclasses import replace
from itertools import product

import numpy as np
from irspack import IALSRecommender
from scipy.sparse import csr_matrix
from threadpoolctl import threadpool_limits

from benchmarks import finish
from benchmarks.als_peers import LOGS, QUICK, WIDTHS, best_time, confidences, histories_of, implicit_model
from benchmarks.loss import loss
from streamrec.arrays.jit import allowed_cores
from streamrec.signals.als.factors import Factors
from streamrec.signals.als.ials import AlsParams, train

MUST_REACH = {"implicit": 3.0, "irspack": 1.7}
MOST_SWEEPS = 30


def fit_implicit(matrix: csr_matrix, als_params: AlsParams) -> np.ndarray:
    model = implicit_model(als_params)
    model.fit(matrix, show_progress=False)
    return model.item_factors


def fit_irspack(matrix: csr_matrix, als_params: AlsParams) -> np.ndarray:
    boosts = csr_matrix((matrix.data - 1, matrix.indices, matrix.indptr), matrix.shape)
    model = IALSRecommender(
        boosts,
        als_params.factors,
        alpha0=1,
        reg=als_params.regularization,
        nu=0,
        loss_type="ORIGINAL",
        n_threads=allowed_cores(),
    )
    model.start_learning()
    for _ in range(als_params.sweeps):
        model.run_epoch()
    return model.get_item_embedding()


def compare(log: str, als_params: AlsParams) -> dict[str, float]:
    """How many times as fast as each peer; 0 if the peer's loss is never reached."""
    histories = histories_of(log)
    matrix, losses, ratios = confidences(histories, als_params), {}, {}
    train(histories, replace(als_params, sweeps=1))  # compiles
    full_seconds, _ = best_time(lambda: train(histories, als_params))
    for peer, fit in ("implicit", fit_implicit), ("irspack", fit_irspack):
        peer_seconds, items = best_time(lambda fit=fit: fit(matrix, als_params))
        peer_loss = loss(Factors.of(als_params, np.arange(len(items)), items), histories)
        for sweeps in range(1, MOST_SWEEPS + 1):
            enough = replace(als_params, sweeps=sweeps)
            if sweeps not in losses:
                losses[sweeps] = loss(train(histories, enough), histories)
            if losses[sweeps] <= 1.002 * peer_loss:
                break
        seconds, _ = best_time(lambda enough=enough: train(histories, enough))
        ratios[peer] = peer_seconds / seconds * (losses[sweeps] <= 1.002 * peer_loss)
        print(
            f"{log} d={als_params.factors}: {peer} {peer_seconds:.2f} s, loss {peer_loss:.6g}; "
            f"streamrec {seconds:.2f} s, "
            f"loss {losses[sweeps]:.6g} in {sweeps} sweeps: {ratios[peer]:.1f}× "
            f"({peer_seconds / full_seconds:.1f}× sweep for sweep)"
        )
    return ratios


def main() -> None:
    with threadpool_limits(1, "blas"):
        runs = [
            compare(log, AlsParams(width, alpha=10, regularization=10, sweeps=15))
            for log, width in product(LOGS, WIDTHS)
        ]
    ratios = {peer: [run[peer] for run in runs] for peer in MUST_REACH}
    missed = [f"{peer}'s loss" for peer in MUST_REACH if not all(ratios[peer])]
    missed += [f"{least}× {peer}" for peer, least in MUST_REACH.items() if min(ratios[peer]) < least and not QUICK]
    finish("train", ", ".join(f"{min(each):.1f}–{max(each):.1f}× {peer}" for peer, each in ratios.items()), missed)


if __name__ == "__main__":
    main()
