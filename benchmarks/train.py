"""Time to come within 0.2% of the loss that a peer reaches in 15 sweeps, for that peer and for streamrec alike.

All three minimise the same loss on the same cores, with BLAS on one thread as the peers advise. Each is scored by the
same code, from its item factors. streamrec's time includes building its matrices; the peers are handed theirs.
"""

from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import cache, partial
from itertools import product

import numpy as np
from irspack import IALSRecommender
from scipy.sparse import csr_matrix
from threadpoolctl import threadpool_limits

from benchmarks import finish, ratio_text
from benchmarks.als_peers import LOGS, QUICK, WIDTHS, best_time, confidences, histories_of, implicit_model
from benchmarks.loss import loss
from streamrec.arrays.jit import allowed_cores
from streamrec.signals.als.factors import Factors
from streamrec.signals.als.ials import AlsParams, train

MUST_REACH = {"implicit": 3.0, "irspack": 1.7}
MOST_SWEEPS, TOLERANCE = 30, 1.002

type Watcher = Callable[[np.ndarray], None]  # is given the item factors after each sweep


def fit_implicit(matrix: csr_matrix, als_params: AlsParams, watch: Watcher | None = None) -> None:
    model = implicit_model(als_params)
    model.fit(matrix, show_progress=False, callback=watch and (lambda *_: watch(model.item_factors)))


def fit_irspack(matrix: csr_matrix, als_params: AlsParams, watch: Watcher | None = None) -> None:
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
        if watch:
            watch(model.get_item_embedding())


def time_to_reach(
    target: float, losses: Iterable[float], fit: Callable[[AlsParams], object], als_params: AlsParams
) -> tuple[float, int]:
    """The seconds and sweeps that `fit` needs, given its loss after each sweep. Infinite if it never gets there."""
    for sweeps, reached in enumerate(losses, 1):
        if reached <= target:
            return best_time(partial(fit, replace(als_params, sweeps=sweeps)))[0], sweeps
    return np.inf, MOST_SWEEPS


def compare(log: str, als_params: AlsParams) -> dict[str, float]:
    """How many times as fast as each peer."""
    histories = histories_of(log)
    matrix, ratios, peer_losses = confidences(histories, als_params), {}, []

    @cache
    def own_loss(sweeps: int) -> float:
        return loss(train(histories, replace(als_params, sweeps=sweeps)), histories)

    def note_loss(items: np.ndarray) -> None:
        peer_losses.append(loss(Factors.of(als_params, np.arange(len(items)), items.copy()), histories))

    for peer, fit in ("implicit", fit_implicit), ("irspack", fit_irspack):
        peer_losses.clear()
        fit(matrix, als_params, note_loss)
        target, own_losses = TOLERANCE * peer_losses[-1], map(own_loss, range(1, MOST_SWEEPS + 1))
        theirs, their_sweeps = time_to_reach(target, peer_losses, partial(fit, matrix), als_params)
        ours, sweeps = time_to_reach(target, own_losses, partial(train, histories), als_params)
        ratios[peer] = theirs / ours
        print(
            f"{log} d={als_params.factors}, to a loss of {target:.6g}: {peer} {theirs:.2f} s in {their_sweeps} sweeps, "
            f"streamrec {ours:.2f} s in {sweeps}: {ratio_text(ratios[peer])}×"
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
    finish(
        "train",
        ", ".join(f"{ratio_text(min(each))}–{ratio_text(max(each))}× {peer}" for peer, each in ratios.items()),
        missed,
    )


if __name__ == "__main__":
    main()
