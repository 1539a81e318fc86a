"""The model families against scikit-surprise (ratings) and implicit (BPR).

Each peer runs a grid and keeps the settings that score best on the test part itself. Ours then runs with those,
on the same split and under the same judge. Times leave out compilation and the conversion of the data.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import product
from time import perf_counter
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import surprise
from implicit.cpu.bpr import BayesianPersonalizedRanking
from scipy.sparse import csr_matrix
from threadpoolctl import threadpool_limits

from benchmarks import data_file, finish
from streamrec.evaluation.families import bpr, funk, knn, nmf, svdpp
from streamrec.evaluation.families.comparison import TEST_SHARE
from streamrec.evaluation.families.fitted import LowRank
from streamrec.evaluation.families.scoring import Cut, Judge, Part, RankingJudge, RatingJudge
from streamrec.settings import Settings
from streamrec.training.log import load_log

RMSE_MARGIN = 0.01
NDCG_SHARE = 0.95


class Run(NamedTuple):
    error: float
    fit_seconds: float
    total_seconds: float


class Match(NamedTuple):
    name: str
    ours: Callable[..., Any]
    peer: Callable[..., Any]
    grid: dict[str, tuple]


def run(fit: Callable[[], Any], judge: Judge) -> Run:
    started = perf_counter()
    model = fit()
    fitted = perf_counter()
    return Run(judge.judge(model).error, fitted - started, perf_counter() - started)


def fastest(first: Run, fit: Callable[[], Any], judge: Judge) -> Run:
    """The best of three, or one run that is long enough to be steady."""
    runs = [first] + [run(fit, judge) for _ in range(2 if first.total_seconds < 10 else 0)]
    return Run(*map(min, zip(*runs, strict=True)))


def play(match: Match, judge: Judge) -> tuple[dict[str, Any], Run, Run]:
    grid = [dict(zip(match.grid, values, strict=True)) for values in product(*match.grid.values())]
    runs = [run(partial(match.peer, **settings), judge) for settings in grid]
    peer, settings = min(zip(runs, grid, strict=True), key=lambda pair: pair[0].error)
    ours = partial(match.ours, judge.data, **settings)
    run(ours, judge)  # compiles
    return settings, fastest(run(ours, judge), ours, judge), fastest(peer, partial(match.peer, **settings), judge)


@dataclass
class SurpriseRater:
    algorithm: surprise.AlgoBase

    def predict(self, users: np.ndarray, items: np.ndarray, times: np.ndarray) -> np.ndarray:
        return np.array(
            [self.algorithm.predict(*cell).est for cell in zip(users.tolist(), items.tolist(), strict=True)]
        )


def rating_matches(judge: RatingJudge) -> Iterator[Match]:
    data = judge.data
    frame = pd.DataFrame({"user": data.user, "item": data.item, "value": data.value})
    reader = surprise.Reader(rating_scale=(float(data.value.min()), float(data.value.max())))
    trainset = surprise.Dataset.load_from_df(frame, reader).build_full_trainset()

    def peer_sgd(
        kind: Callable[..., Any], factors: int, regularization: float, rate: float, epochs: int
    ) -> SurpriseRater:
        model = kind(n_factors=factors, reg_all=regularization, lr_all=rate, n_epochs=epochs, random_state=0)
        return SurpriseRater(model.fit(trainset))

    def peer_nmf(factors: int, regularization: float, sweeps: int) -> SurpriseRater:
        model = surprise.NMF(factors, sweeps, reg_pu=regularization, reg_qi=regularization, random_state=0)
        return SurpriseRater(model.fit(trainset))

    def peer_knn(by_item: bool, similarity: str, neighbours: int) -> SurpriseRater:
        options = {"name": similarity, "user_based": not by_item}
        return SurpriseRater(surprise.KNNWithMeans(neighbours, sim_options=options, verbose=False).fit(trainset))

    def our_knn(ratings: Any, by_item: bool, similarity: str, neighbours: int) -> knn.WeightedDeviations:
        # Two of the peer's similarities have no twin here, and meet cosine.
        return knn.fit_ratings(ratings, "pearson" if similarity == "pearson" else "cosine", neighbours, by_item)

    grid = {"factors": (20, 100), "regularization": (0.02, 0.05, 0.1), "rate": (0.005, 0.01), "epochs": (20, 50)}
    yield Match("funk-svd", funk.fit, partial(peer_sgd, surprise.SVD), grid)
    grid = {"factors": (20,), "regularization": (0.02, 0.05, 0.1), "rate": (0.01,), "epochs": (20,)}
    yield Match("svdpp", svdpp.fit, partial(peer_sgd, partial(surprise.SVDpp, cache_ratings=True)), grid)
    grid = {"factors": (15, 50), "regularization": (0.06, 0.1, 0.15, 0.2), "sweeps": (50, 100)}
    yield Match("nmf", nmf.fit_ratings, peer_nmf, grid)
    grid = {"similarity": ("cosine", "pearson", "msd", "pearson_baseline"), "neighbours": (40, 100)}
    for name, by_item in ("user-knn", False), ("item-knn", True):
        yield Match(name, partial(our_knn, by_item=by_item), partial(peer_knn, by_item), grid)


def bpr_match(judge: RankingJudge) -> Match:
    likes = csr_matrix(judge.data.likes)
    likes.indptr, likes.indices = likes.indptr.astype(np.int32), likes.indices.astype(np.int32)

    def peer(factors: int, regularization: float, rate: float, epochs: int) -> LowRank:
        with threadpool_limits(1, "blas"):  # as implicit advises; its own loop runs on every core
            model = BayesianPersonalizedRanking(factors, rate, regularization, iterations=epochs, random_state=0)
            model.fit(likes, show_progress=False)
        return LowRank(model.user_factors, model.item_factors)

    grid = {"factors": (64, 128), "regularization": (0.001, 0.01, 0.03), "rate": (0.01, 0.05), "epochs": (100,)}
    return Match("bpr", bpr.fit, peer, grid)


def read(name: str) -> Part:
    settings = Settings()
    log = load_log(data_file(name), settings.source(None), settings.events)
    return Part(log.events, log.value)


def contests() -> Iterator[tuple[str, Match, Judge]]:
    ratings = read("ratings")
    # Few of this log's users return after the cut in time, so a random split is the sharper test.
    held_out = np.random.default_rng(0).random(len(ratings.value)) < TEST_SHARE
    splits = {"time": ratings.split(TEST_SHARE), "random": (ratings.take(~held_out), ratings.take(held_out))}
    for split, parts in splits.items():
        judge = RatingJudge.of(Cut.of(*parts))
        for match in rating_matches(judge):
            yield f"{match.name} ({split} split)", match, judge
    listens = RankingJudge.of(Cut.of(*read("listens").split(TEST_SHARE)), k=20)
    yield "bpr", bpr_match(listens), listens


def main() -> None:
    missed, gaps, speeds = [], [], []
    for label, match, judge in contests():
        settings, ours, peer = play(match, judge)
        speed = peer.fit_seconds / ours.fit_seconds
        if isinstance(judge, RatingJudge):
            # Our kNN finds neighbours while predicting, so the fit alone would flatter it.
            speed = min(speed, peer.total_seconds / ours.total_seconds)
            gaps.append(ours.error - peer.error)
            quality, good = f"RMSE {ours.error:.4f} against {peer.error:.4f}", gaps[-1] <= RMSE_MARGIN
        else:
            share = (1 - ours.error) / (1 - peer.error)
            quality, good = f"NDCG@20 {1 - ours.error:.4f} against {1 - peer.error:.4f}", share >= NDCG_SHARE
        speeds.append(speed)
        print(f"{label}: {quality}; {speed:.1f}× as fast; {settings}", flush=True)
        missed += [f"{label} {target}" for target, met in (("quality", good), ("speed", speed >= 1)) if not met]
    figures = f"RMSE at worst {max(gaps):+.4f} from scikit-surprise, BPR {share:.2f}× implicit's NDCG"
    finish("families", f"{figures}, at least {min(speeds):.1f}× as fast", missed)


if __name__ == "__main__":
    main()
