"""Tests that may be read at any time, as often as one likes, and still err no more often than stated.

Each compares a likelihood ratio, averaged over a prior on the effect, with 1/α. While there is no effect that ratio is
a martingale, so by Ville's inequality it ever reaches 1/α with probability at most α.
"""

import math
from collections.abc import Sequence

import numpy as np
from scipy.special import gammaln
lazy from scipy.optimize import brentq

from streamrec.inference.estimates import Estimate, Sample

_USUAL_EFFECT = 0.15  # the prior's standard deviation, as a part of the mean. It affects power only
_SPLIT_ALPHA, _SPLIT_PRIOR_USERS = 0.001, 100
_FAR = 100  # an interval that reaches this many times the ratio has no upper end
_GROWTHS = np.geomspace(1, 1e9, 1_000)


class Comparison:
    """Of a leader's mean with a rival's, which is no greater, with a normal prior on the difference."""

    def __init__(self, leader: Sample, rival: Sample, alpha: float) -> None:
        self._leader, self._rival, self._alpha = leader, rival, alpha
        self._scale = (leader.sum + rival.sum) / (leader.users + rival.users)
        self._noise = self._variance(1) / self._scale**2  # of the relative difference

    @property
    def is_ahead(self) -> bool:
        """Whether the leader's mean is shown to be the greater."""
        return self._excess(1) > 0

    @property
    def lift(self) -> Estimate | None:
        """The ratio of the means, less 1; None if the rival's is 0. The interval holds the ratios that fit the data."""
        if self._rival.sum <= 0:
            return None
        ratio = self._leader.mean / self._rival.mean
        if self.is_ahead:
            low = brentq(self._excess, 1, ratio)
        else:
            low = brentq(self._excess, 0, 1) if self._excess(0) > 0 else 0
        high = brentq(self._excess, ratio, far) - 1 if self._excess(far := ratio * _FAR) > 0 else None
        return Estimate(ratio - 1, low - 1, high)

    def growth_needed(self, least: float) -> float:
        """How many times the users would settle the present relative difference, or `least` if that is greater."""
        difference = max((self._leader.mean - self._rival.mean) / self._scale, least)
        enough = (each for each in _GROWTHS if self._margin(self._noise / each) < difference)
        return float(next(enough, _GROWTHS[-1]))

    def _excess(self, ratio: float) -> float:
        """Positive if the data rules out that the leader's true mean is `ratio` times the rival's."""
        allowed = self._margin(self._noise) * math.sqrt(self._variance(ratio) / self._noise)
        return abs(self._leader.mean - ratio * self._rival.mean) - allowed

    def _variance(self, ratio: float) -> float:
        """Of the leader's mean less `ratio` times the rival's: the greater of the separate and the pooled estimates.

        With skewed totals and unequal shares, the first is too low when a small variant happens to lack big spenders,
        and the second when it happens to have them.
        """
        one, other = self._leader, Sample(self._rival.users, ratio * self._rival.sum, ratio**2 * self._rival.squares)
        both = Sample(one.users + other.users, one.sum + other.sum, one.squares + other.squares)
        separate = one.variance / one.users + other.variance / other.users
        return max(separate, both.variance * (1 / one.users + 1 / other.users), 1e-12 * self._scale**2)

    def _margin(self, noise: float) -> float:
        """The relative difference at which the likelihood ratio reaches 1/α."""
        prior = _USUAL_EFFECT**2
        return math.sqrt(noise * (1 + noise / prior) * (math.log1p(prior / noise) - 2 * math.log(self._alpha)))


def split_is_off(users: Sequence[int], shares: Sequence[float]) -> bool:
    """Whether these numbers of users cannot have come from these positive shares, by a Dirichlet prior on the split."""
    counts, prior = np.array(users), np.array(shares) * _SPLIT_PRIOR_USERS
    any_split = (
        (gammaln(prior + counts) - gammaln(prior)).sum() - gammaln((prior + counts).sum()) + gammaln(prior.sum())
    )
    return bool(any_split - counts @ np.log(shares) > -math.log(_SPLIT_ALPHA))
