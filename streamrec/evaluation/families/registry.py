"""Every family, and the choice among them."""

from collections.abc import Sequence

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
from streamrec.evaluation.families.family import Family
from streamrec.settings.model import ModelSettings


def families(settings: ModelSettings, names: Sequence[str] = ()) -> list[Family]:
    """Those with one of `names`, or all."""
    every = [
        popularity.POPULARITY,
        popularity.TRENDING,
        knn.ITEM_RANKING,
        knn.USER_RANKING,
        svd.RANKING,
        nmf.RANKING,
        bpr.RANKING,
        ease.RANKING,
        slim.RANKING,
        ials.family(settings),
        biases.RATING,
        knn.ITEM_RATING,
        knn.USER_RATING,
        svd.RATING,
        nmf.RATING,
        funk.RATING,
        svdpp.RATING,
        timesvdpp.RATING,
        als.RATING,
    ]
    known = dict.fromkeys(family.name for family in every)
    for name in names:
        if name not in known:
            raise StreamrecError(f"no model family is called {name!r}; choose from {', '.join(known)}")
    return [family for family in every if family.name in names or not names]
