"""Every model family, with the settings that it is tuned over and the memory that it needs."""

from collections.abc import Callable, Sequence
from functools import partial

from streamrec.errors import StreamrecError
from streamrec.evaluation.families import (
    als,
    biases,
    bpr,
    ease,
    funk,
    ials,
    knn,
    nmf,
    popularity,
    slim,
    svd,
    svdpp,
    timesvdpp,
)
from streamrec.evaluation.families.family import Family, Shape, Trial
from streamrec.evaluation.families.gram import gram_bytes
from streamrec.settings.model import ModelSettings

_TYPICAL_ROW = 1000  # n + N/α, to keep the tried λ of iALS in range when ν is above zero


def families(settings: ModelSettings, names: Sequence[str] = ()) -> list[Family]:
    """Return the families called one of `names`, or all of them. Raises StreamrecError for an unknown name."""
    sgd, rating_knn = _penalties(32, 0.1, 0.02, 0.05, 0.2), _similarities(40, 100)
    elastic_net = [{"l1": l1, "l2": l2} for l1, l2 in ((0.5, 200), (0.1, 20), (2, 50), (0.5, 1000))]
    every = [
        Family("popularity", "ranking", popularity.fit_popularity, [{}]),
        Family("trending", "ranking", popularity.fit_trending, _vary("half_lives", 32, 8, 128, 512)),
        Family("item-knn", "ranking", knn.fit_items, _similarities(100, 20), _neighbour_table),
        Family("user-knn", "ranking", knn.fit_users, _similarities(200, 50)),
        Family("svd", "ranking", svd.fit_likes, _vary("factors", 32, 16, 64, 128), _factor_tables(10)),
        Family("nmf", "ranking", nmf.fit_likes, _vary("factors", 32, 8, 16, 64), _factor_tables(4)),
        Family("bpr", "ranking", bpr.fit, _penalties(64, 0.01, 0.001, 0.003, 0.03), _factor_tables(2)),
        Family("ease", "ranking", ease.fit, _vary("regularization", 200, 10, 50, 1000), gram_bytes),
        Family("slim", "ranking", slim.fit, elastic_net, gram_bytes),
        _ials(settings),
        Family("biases", "rating", biases.fit, _vary("damping", 5, 2, 10, 25)),
        Family("item-knn", "rating", partial(knn.fit_ratings, by_item=True), rating_knn),
        Family("user-knn", "rating", partial(knn.fit_ratings, by_item=False), rating_knn),
        Family("svd", "rating", svd.fit_ratings, _vary("factors", 8, 2, 16, 32), _factor_tables(10)),
        Family("nmf", "rating", nmf.fit_ratings, _penalties(16, 0.1, 0.03, 0.06, 0.2), _factor_tables(3)),
        Family("funk-svd", "rating", funk.fit, sgd, _factor_tables(2)),
        Family("svdpp", "rating", svdpp.fit, sgd, _factor_tables(5)),
        Family("timesvdpp", "rating", timesvdpp.fit, sgd, _time_tables),
        Family("als", "rating", als.fit, _penalties(32, 5, 2.5, 10, 20), _factor_tables(4)),
    ]
    known = dict.fromkeys(family.name for family in every)
    for name in names:
        if name not in known:
            raise StreamrecError(f"no model family is called {name!r}; choose from {', '.join(known)}")
    return [family for family in every if family.name in names or not names]


def _ials(settings: ModelSettings) -> Family:
    """Tune only what `[model]` leaves unset."""
    pairs = dict.fromkeys(
        (settings.alpha or alpha, settings.regularization or penalty / _TYPICAL_ROW**settings.frequency_scaling)
        for alpha, penalty in ((10, 100), (10, 10), (40, 100), (40, 400))
    )
    trials = [{"factors": settings.factors, "alpha": alpha, "regularization": penalty} for alpha, penalty in pairs]
    fixed = settings.model_dump(include={"frequency_scaling", "confidence", "sweeps", "seed"})
    return Family("ials", "ranking", partial(ials.fit, **fixed), trials, _factor_tables(2))


def _vary(setting: str, *values: float) -> list[Trial]:
    return [{setting: value} for value in values]


def _penalties(factors: int, *penalties: float) -> list[Trial]:
    return [{"factors": factors, "regularization": penalty} for penalty in penalties]


def _similarities(usual: int, other: int) -> list[Trial]:
    pairs = [("cosine", usual), ("jaccard", usual), ("pearson", usual), ("cosine", other)]
    return [{"similarity": similarity, "neighbours": count} for similarity, count in pairs]


def _factor_tables(copies: int) -> Callable[[Shape, Trial], int]:
    return lambda shape, trial: copies * shape.dense_bytes(trial["factors"])


def _neighbour_table(shape: Shape, trial: Trial) -> int:
    return 24 * shape.items * trial["neighbours"]


def _time_tables(shape: Shape, trial: Trial) -> int:
    return shape.dense_bytes(5 * trial["factors"] + timesvdpp.PERIODS) + 160 * shape.entries
