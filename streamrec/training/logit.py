"""Fitting a blend by conditional logit: which of a list's candidates did the user go on to like?"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize
from threadpoolctl import threadpool_limits

from streamrec.ranking.blend import Blend
from streamrec.settings.ranking import RankingSettings
from streamrec.signals.registry import columns

_MOST_WEIGHT = 20
_SOFTNESS = (1e-4, 4)
_PULL = 0.5  # towards the default blend, in nats for each squared unit; it only matters with few choices
_ITERATIONS = 40


class Choices(NamedTuple):
    """The candidates of several lists, side by side."""

    lengths: NDArray[np.int64]  # one for each list
    features: NDArray[np.float32]  # (columns, candidates)
    liked: NDArray[np.bool_]  # one for each candidate

    def take(self, lists: NDArray[np.bool_]) -> Choices:
        candidates = np.repeat(lists, self.lengths)
        return Choices(self.lengths[lists], self.features.compress(candidates, axis=1), self.liked[candidates])

    @property
    def likes(self) -> NDArray[np.int64]:
        """How many of each list's candidates were liked."""
        return np.diff(np.searchsorted(np.flatnonzero(self.liked), np.cumsum(self.lengths)), prepend=0)


def fit_blend(choices: Choices, start: Blend, settings: RankingSettings) -> Blend:
    """The most likely blend, with the values that `settings` fix. Every list has a liked candidate."""
    starts, likes = np.cumsum(choices.lengths) - choices.lengths, choices.likes.astype(np.float32)
    liked, total, default = np.flatnonzero(choices.liked), likes.sum(), _parameters(Blend.default())
    ratios, logs = np.empty_like(choices.features), np.empty_like(choices.features)

    def loss(parameters: NDArray[np.float64]) -> tuple[float, NDArray[np.float64]]:
        weights, log_softness = parameters.astype(np.float32).reshape(2, -1)
        np.add(np.multiply(choices.features, np.exp(-log_softness)[:, None], out=ratios), 1, out=ratios)
        scores = weights @ np.log(ratios, out=logs)
        scores -= np.repeat(np.maximum.reduceat(scores, starts), choices.lengths)
        surplus = np.exp(np.maximum(scores, -60))
        sums = np.add.reduceat(surplus, starts)
        misfit = likes @ np.log(sums, dtype=np.float64) - scores[liked].sum(dtype=np.float64)
        surplus *= np.repeat(likes / sums, choices.lengths)  # expected likes, less the real ones
        surplus[liked] -= 1
        # The slope of log(1 + s/ε) in log ε is 1/(1 + s/ε) − 1, and the surplus sums to 0.
        slopes = np.concatenate([logs @ surplus, weights * (np.reciprocal(ratios, out=ratios) @ surplus)])
        strayed = parameters - default
        return float((misfit + _PULL * strayed @ strayed) / total), (slopes + 2 * _PULL * strayed) / total

    weights, softness = settings.weights, settings.softness
    bounds: list[Any] = [
        (weights[c.name],) * 2 if c.name in weights else (c.least_weight, _MOST_WEIGHT) for c in columns()
    ]
    bounds += [np.log((softness[c.name],) * 2 if c.name in softness else _SOFTNESS) for c in columns()]
    options = {"maxiter": _ITERATIONS, "ftol": 1e-5}
    with threadpool_limits(1, "blas"):
        best = minimize(loss, _parameters(start), jac=True, method="L-BFGS-B", bounds=bounds, options=options).x
    fitted, log_softness = best.reshape(2, -1)
    return Blend(*(tuple(float(f"{value:.3g}") for value in values) for values in (fitted, np.exp(log_softness))))


def _parameters(blend: Blend) -> NDArray[np.float64]:
    return np.concatenate([blend.weights, np.log(blend.softness)])
