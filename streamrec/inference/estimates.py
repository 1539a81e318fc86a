"""Means and rates with 95% intervals, from sums over users. One user's events are never taken as independent."""

import math
from dataclasses import dataclass
from typing import NamedTuple

from scipy.special import stdtrit

LEVEL = 0.95


class Sample(NamedTuple):
    """One figure in one group: the number of users, and the sums of their totals and of those totals squared."""

    users: int
    sum: float
    squares: float

    @property
    def mean(self) -> float:
        return self.sum / self.users

    @property
    def variance(self) -> float:
        """Of one user's total; 0 for a single user."""
        return max(self.squares - self.sum * self.mean, 0) / max(self.users - 1, 1)


@dataclass(frozen=True)
class Estimate:
    """`low` and `high` are None where the data sets no such bound."""

    value: float
    low: float | None = None
    high: float | None = None


def mean_of(sample: Sample) -> Estimate | None:
    """The total per user; None without users. The interval is symmetric in the logarithm, since totals are skewed."""
    if not sample.users:
        return None
    if sample.users < 2 or sample.sum <= 0:
        return Estimate(sample.mean)
    factor = math.exp(min(_critical(sample.users) * math.sqrt(sample.variance / sample.users) / sample.mean, 50))
    return Estimate(sample.mean, sample.mean / factor, sample.mean * factor)


def rate_of(part: Sample, whole: Sample, products: float) -> Estimate | None:
    """`part.sum / whole.sum`, as for clicks among impressions; None if there is no whole.

    `products` sums each user's part × whole. The interval is Wilson's, for as many independent trials as would give
    the variance found between users (the delta method), and never more than there were.
    """
    if whole.sum <= 0:
        return None
    rate = min(part.sum / whole.sum, 1)
    if whole.users < 2:
        return Estimate(rate)
    residuals = part.squares - 2 * rate * products + rate**2 * whole.squares
    variance = residuals / whole.sum**2 * whole.users / (whole.users - 1)
    if rate in (0, 1):  # no variance is seen, so each user counts once, by weight
        trials = whole.sum**2 / max(whole.squares, whole.sum)
    else:
        trials = rate * (1 - rate) / max(variance, rate * (1 - rate) / whole.sum)
    pull = _critical(whole.users) ** 2 / trials
    centre, half = rate + pull / 2, math.sqrt(pull * (rate * (1 - rate) + pull / 4))
    return Estimate(
        rate, max(0, min(rate, (centre - half) / (1 + pull))), min(1, max(rate, (centre + half) / (1 + pull)))
    )


def _critical(users: int) -> float:
    return float(stdtrit(users - 1, (1 + LEVEL) / 2))
