"""Tests that may be read at any time, as often as one likes, and still err no more often than stated.

Each compares a likelihood ratio, averaged over a prior on the effect, with 1/α. While there is no effect that ratio is
a martingale, so by Ville's inequality it ever reaches 1/α with probability at most α.
"""

import math
from collections.abc import Sequence

import numpy as np
from scipy.special import gammaln

from streamrec.inference.estimates import Estimate, Sample

_USUAL_EFFECT = 0.15  # the prior's standard deviation, as a part of the mean. It affects power only
_SPLIT_ALPHA, _SPLIT_PRIOR_USERS = 0.001, 100
_GROWTHS = np.geomspace(1, 1e9, 1_000)


class Comparison:
    """Of two variants' means, with a normal prior on the difference. Both have users, and not every total is 0."""

    def __init__(self, one: Sample, other: Sample, alpha: float) -> None:
        both = Sample(one.users + other.users, one.sum + other.sum, one.squares + other.squares)
        self._alpha, self._scale, self._means = alpha, abs(both.mean), (one.mean, other.mean)
        # With skewed totals and unequal shares, a variant's own variance is too low when it happens to lack the
        # big spenders, and the pooled one when a small variant happens to have them.
        own = one.variance / one.users, other.variance / other.users
        self._variances = max(own, (both.variance / one.users, both.variance / other.users), key=sum)
        self._noise = max(sum(self._variances) / self._scale**2, 1e-12)  # the relative difference's variance

    @property
    def is_ahead(self) -> bool:
        """Whether the first variant's mean is shown to be the greater."""
        return (self._means[0] - self._means[1]) / self._scale > self._margin(self._noise)

    @property
    def lift(self) -> Estimate | None:
        """The first mean over the other, less 1; None if the other is 0. The interval is Fieller's."""
        (a, b), critical = self._means, self._margin(self._noise) ** 2 / self._noise
        if b <= 0:
            return None
        # The ratios r with (a - r b)² ≤ critical (var a + r² var b) solve square r² - 2 a b r + constant ≤ 0.
        square, constant = b * b - critical * self._variances[1], a * a - critical * self._variances[0]
        root = a * b + math.sqrt(max((a * b) ** 2 - square * constant, 0))
        return Estimate(
            a / b - 1, constant / root - 1 if constant > 0 else -1, root / square - 1 if square > 0 else None
        )

    def growth_needed(self, least: float) -> float:
        """How many times the users would settle the present relative difference, or `least` if that is greater."""
        difference = max(abs(self._means[0] - self._means[1]) / self._scale, least)
        return next((float(each) for each in _GROWTHS if self._margin(self._noise / each) < difference), _GROWTHS[-1])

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
