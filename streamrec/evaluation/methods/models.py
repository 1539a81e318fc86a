"""The baselines that are the production ranking with most of it turned off."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from streamrec.evaluation.methods.query import Query
from streamrec.history.recency import NO_RECENCY, Recency
from streamrec.ranking.blend import Blend
from streamrec.ranking.model import Model
from streamrec.ranking.params import RankingParams
from streamrec.ranking.pipeline import rank
from streamrec.signals.registry import column_names
from streamrec.signals.snapshot import HalfLives


def followers_params(half_lives: HalfLives) -> RankingParams:
    """A blend of nothing but followers, and no recency."""
    blend = Blend(tuple(float(name == "followers") for name in column_names()), (1e-6,) * len(column_names()))
    return RankingParams(NO_RECENCY, half_lives, blend, blend, 0)


def followers(model: Model, query: Query) -> NDArray[np.int32]:
    """`model` has `followers_params`, so the users' factors need not be solved for."""
    return _ranked(model, query, np.zeros((len(query.users), model.factors.als_params.factors), np.float32))


def weighted_fold_in(model: Model, recency: Recency, query: Query) -> NDArray[np.int32]:
    """`model` has no recency of its own, and the query's slot has `ranker = "fold_in"`."""
    return _ranked(model, query, model.factors.fold_in(query.histories, recency.weights(query.histories)))


def popularity(query: Query) -> NDArray[np.int32]:
    """The trending list of counts that never decay."""
    trend = replace(query.trend, log_counts=query.trend.log_counts[-1:])
    return rank(query.histories, None, trend, query.rules, query.context).items


def _ranked(model: Model, query: Query, user_factors: NDArray[np.float32]) -> NDArray[np.int32]:
    return rank(query.histories, model, query.trend, query.rules, query.context, user_factors=user_factors).items
