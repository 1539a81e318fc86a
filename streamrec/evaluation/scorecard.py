"""Score a backtest's lists, as plain data for `--json`, the terminal and the HTML report."""

import math
from dataclasses import asdict
from datetime import UTC, datetime, timedelta
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamrec.evaluation.backtest import Backtest
from streamrec.evaluation.baselines import BASELINES, OURS, PLAIN, Retrain
from streamrec.ranking.params import AWAY_AFTER
from streamrec.training.metrics import MISSED, Estimate, bootstrap, bootstrap_coverage, gains, positions

BATCH = "only at each retrain"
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

    def mean(values: NDArray, over: NDArray | None = None) -> dict[str, float] | None:
        return _estimate_json(bootstrap(values, user, over=over, rounds=_ROUNDS))

    def ndcg(lists: NDArray[np.int32]) -> NDArray[np.float64]:
        return gains(positions(lists, visits.targets))

    lists = {OURS: main.streamed, **backtest.baselines, BATCH: main.batch}
    gained = {name: ndcg(found) for name, found in lists.items()}
    best = max(BASELINES, key=lambda name: gained[name].sum())
    return {
        "k": main.streamed.shape[1],
        "plan": backtest.plan._asdict() | {"start": _iso_time(backtest.plan.start)},
        "events": backtest.events,
        "users": len(np.unique(user)),
        "republished": backtest.republished,
        "methods": {
            name: {
                "ndcg": mean(gained[name]),
                "hit_rate": mean(positions(found, visits.targets) != MISSED),
                "coverage": _estimate_json(bootstrap_coverage(found, visits.user, backtest.catalogue)),
                "ndcg_present": float(gained[name][~away].mean()) if not away.all() else None,
                "ndcg_away": float(gained[name][away].mean()) if away.any() else None,
                "ndcg_by_period": (np.bincount(period, gained[name]) / np.bincount(period)).tolist(),
            }
            for name, found in lists.items()
        },
        "period_hours": ((edges - backtest.plan.start) / 3.6e9).tolist(),
        "best_baseline": best,
        "over_best_baseline": mean(gained[OURS], gained[best]),
        "over_plain_fold_in": mean(gained[OURS], gained[PLAIN]),
        "intervals": [
            {"seconds": seconds, "streamed": mean(ndcg(streamed)), "batch": mean(ndcg(batch))}
            for seconds, streamed, batch in backtest.cadences
        ],
        "retrains": [_retrain(retrain) for retrain in backtest.retrains],
    }


def _retrain(retrain: Retrain) -> dict[str, Any]:
    verdict, (als_params, half_lives) = retrain.verdict, retrain.baselines
    return {
        "time": _iso_time(retrain.time + 1),
        "settings": asdict(verdict.als_params) | verdict.params.to_json(),
        "reason": verdict.reason,
        "refusal": verdict.refusal,
        "baselines": {
            "alpha": als_params.alpha,
            "regularization": als_params.regularization,
            "trending_half_life_seconds": half_lives.fast,
            "followers_half_life_seconds": half_lives.slow,
        },
    }


def _estimate_json(estimate: Estimate) -> dict[str, float] | None:
    return estimate._asdict() if all(map(math.isfinite, estimate)) else None


def _iso_time(time: int) -> str:
    return f"{datetime(1970, 1, 1, tzinfo=UTC) + timedelta(microseconds=time):%Y-%m-%dT%H:%M:%SZ}"
