import numpy as np
import pytest
from scipy.stats import binomtest

from streamrec.inference.estimates import Estimate, mean_of, rate_of
from tests.inference.simulation import sample


def rate(clicks, impressions):
    return rate_of(sample(clicks), sample(impressions), float(np.dot(clicks, impressions)))


def test_intervals_cover_the_truth_though_users_differ_widely():
    rng, rates, means = np.random.default_rng(0), [], []
    for _ in range(600):
        impressions = rng.poisson(rng.lognormal(3, 1, 1_000))
        rates.append(rate(rng.binomial(impressions, rng.beta(1, 9, 1_000)), impressions))
        means.append(mean_of(sample(impressions)))
    for estimates, truth in (rates, 0.1), (means, np.exp(3.5)):
        assert np.mean([each.low <= truth <= each.high for each in estimates]) == pytest.approx(0.95, abs=0.025)


def test_one_impression_for_each_user_gives_wilsons_interval():
    found, exact = rate([1] * 30 + [0] * 970, [1] * 1_000), binomtest(30, 1_000).proportion_ci(method="wilson")
    assert (found.low, found.high) == pytest.approx(exact, rel=0.002)


def test_too_little_data_claims_nothing():
    assert mean_of(sample([])) is None and rate([0, 0], [0, 0]) is None
    assert (mean_of(sample([4])), rate([1], [4])) == (Estimate(4), Estimate(0.25))
    assert rate([0] * 3, [500] * 3).high > 0.5
