"""Score a backtest's lists, as plain data for `--json`, the terminal and the HTML report."""

import math
from dataclasses import asdict
from datetime import UTC, datetime, timedelta
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamrec.evaluation.backtest import Backtest
from streamrec.evaluation.baselines import PLAIN
from streamrec.evaluation.retrains import OURS, Retrain
from streamrec.evaluation.together import CO_OCCURRENCE, TOGETHER, Judged
from streamrec.history.activity import AWAY_AFTER
from streamrec.training.metrics import MISSED, Estimate, bootstrap, bootstrap_coverage, gains, positions

BATCH = "only at each retrain"
LEAST_USERS = 30  # with fewer, a bootstrap interval is too narrow
_PERIODS = 12
_ROUNDS = 200


def scorecard(backtest: Backtest) -> dict[str, Any]:
    """Compute the metrics of every method, with 95% intervals bootstrapped by user.

    docs/backtest.md describes the fields. A figure that cannot be computed is None.
    """
    visits, main = backtest.visits, backtest.cadences[0]
    user, times = visits.user_of_target, np.repeat(visits.time, visits.targets.lengths)
    away = np.repeat(visits.time - visits.previous > AWAY_AFTER, visits.targets.lengths)
    edges = np.unique(times[np.arange(_PERIODS) * len(times) // _PERIODS])
    period = np.searchsorted(edges, times, side="right") - 1

    users, liked = len(np.unique(user)), visits.targets.entries["item"]

    def mean(values: NDArray) -> dict[str, Any] | None:
        return reported(bootstrap(values, user, rounds=_ROUNDS), users)

    def ndcg(lists: NDArray[np.int32]) -> NDArray[np.float64]:
        return gains(positions(lists, visits.targets))

    lists = {OURS: main.streamed, **backtest.baselines, BATCH: main.batch}
    gained = {name: ndcg(found) for name, found in lists.items()}
    best = max(backtest.baselines, key=lambda name: gained[name].sum())
    return {
        "slot": backtest.slot.name,
        "allow_repeats": backtest.slot.allow_repeats,
        "k": main.streamed.shape[1],
        "plan": backtest.plan._asdict() | {"start": _iso_time(backtest.plan.start)},
        "events": backtest.events,
        "users": users,
        "more_users_needed": max(LEAST_USERS - informative_users(user, gained[OURS], gained[best]), 0),
        "republished": backtest.republished,
        "methods": {
            name: {
                "ndcg": mean(gained[name]),
                "hit_rate": mean(positions(found, visits.targets) != MISSED),
                "coverage": reported(bootstrap_coverage(found, visits.user, backtest.catalogue), users),
                **backtest.exposure.shares(found, backtest.batch_ranked_at if name == BATCH else backtest.ranked_at),
                "ndcg_present": float(gained[name][~away].mean()) if not away.all() else None,
                "ndcg_away": float(gained[name][away].mean()) if away.any() else None,
                "ndcg_by_period": (np.bincount(period, gained[name]) / np.bincount(period)).tolist(),
            }
            for name, found in lists.items()
        },
        "judged_items": backtest.exposure.shares(liked[:, None], np.repeat(backtest.ranked_at, visits.targets.lengths)),
        "period_hours": ((edges - backtest.plan.start) / 3.6e9).tolist(),
        "best_baseline": best,
        "over_best_baseline": paired_ratio(gained[OURS], gained[best], user, _ROUNDS),
        "over_plain_fold_in": paired_ratio(gained[OURS], gained[PLAIN], user, _ROUNDS),
        "intervals": [
            {"seconds": seconds, "streamed": mean(ndcg(streamed)), "batch": mean(ndcg(batch))}
            for seconds, streamed, batch in backtest.cadences
        ],
        "retrains": [_retrain(retrain) for retrain in backtest.retrains],
        "together": backtest.together and _together(backtest.together),
    }


def reported(estimate: Estimate, users: int) -> dict[str, Any] | None:
    """Return `value`, `low` and `high`, or None for NaN. The bounds are None if the estimate rests on too few users."""
    if not all(map(math.isfinite, estimate)):
        return None
    return estimate._asdict() | ({"low": None, "high": None} if users < LEAST_USERS else {})


def informative_users(user: NDArray, *scores: NDArray) -> int:
    """Count the users with a non-zero entry in any of `scores`, which are parallel to `user`.

    A user whom every method misses says nothing about which is better.
    """
    return len(np.unique(user[np.any(scores, axis=0)]))


def paired_ratio(values: NDArray, over: NDArray, user: NDArray, rounds: int = 400) -> dict[str, Any] | None:
    """Return the ratio of two methods' mean scores on the same cases, as `reported`. The arrays are parallel."""
    return reported(bootstrap(values, user, over=over, rounds=rounds), informative_users(user, values, over))


def side(ratio: dict[str, Any] | None) -> int:
    """Return 1 if a ratio's whole interval is above 1, -1 if it is below 1, and otherwise 0."""
    return 0 if ratio is None or ratio["low"] is None else (ratio["low"] > 1) - (ratio["high"] < 1)


def _together(judged: Judged) -> dict[str, Any]:
    user, figures = judged
    users, ours, plain = len(np.unique(user)), figures[TOGETHER], figures[CO_OCCURRENCE]
    return {
        "baskets": len(user),
        "methods": {
            method: {name: reported(bootstrap(values, user, rounds=_ROUNDS), users) for name, values in own.items()}
            for method, own in figures.items()
        },
        "over_co_occurrence": {
            name: paired_ratio(ours[name], plain[name], user, _ROUNDS)
            for name in ("found", "found_beyond_best_sellers")
        },
    }


def _retrain(retrain: Retrain) -> dict[str, Any]:
    verdict, tuned = retrain.verdict, retrain.baselines
    return {
        "time": _iso_time(retrain.time + 1),
        "settings": asdict(verdict.als_params) | verdict.params.to_json(),
        "reason": verdict.reason,
        "refusal": verdict.refusal,
        "baselines": {
            "alpha": tuned.als_params.alpha,
            "regularization": tuned.als_params.regularization,
            "trending_half_life_seconds": tuned.half_lives.fast,
            "followers_half_life_seconds": tuned.half_lives.slow,
            "own_half_life_seconds": tuned.own_half_life,
            "weighted_fold_in": {
                "alpha": tuned.weighted_als_params.alpha,
                "regularization": tuned.weighted_als_params.regularization,
                "recency": tuned.fold_in_recency._asdict(),
            },
            "item_knn": tuned.similarity._asdict() | {"recency": tuned.knn_recency._asdict()},
            "v_sknn": tuned.neighbourhood._asdict(),
        },
    }


def _iso_time(time: int) -> str:
    return f"{datetime(1970, 1, 1, tzinfo=UTC) + timedelta(microseconds=time):%Y-%m-%dT%H:%M:%SZ}"
