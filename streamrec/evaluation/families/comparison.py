"""Tune, fit and judge each family on one time-ordered split."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from time import perf_counter
from typing import Any

import numpy as np
from scipy.sparse.linalg import ArpackError
from threadpoolctl import threadpool_limits

from streamrec.arrays.jit import allowed_cores
from streamrec.errors import StreamrecError
from streamrec.evaluation.families.family import Family, Shape, Task, Trial, size_of
from streamrec.evaluation.families.memory import available_bytes
from streamrec.evaluation.families.scoring import (
    SCORES_PER_BLOCK,
    Cut,
    Evaluation,
    Judge,
    Offered,
    Part,
    RankingJudge,
    RatingJudge,
)
from streamrec.evaluation.scorecard import LEAST_USERS, informative_users, paired_ratio, side
from streamrec.progress import Progress, no_progress

TEST_SHARE = 0.2
VALIDATION_SHARE = 0.125  # of what precedes the test part: a tenth of the log
CURVE_RANKS = (2, 4, 8, 16, 32, 64, 128)
CURVES = 3  # for each task
_BYTES_PER_ENTRY = 96  # the copies of the data that a fit may make
_FAILURES = ArpackError, FloatingPointError, MemoryError, np.linalg.LinAlgError, StreamrecError


@dataclass
class CurvePoint:
    """The error (1 − NDCG, or RMSE) of a family refitted with this many factors."""

    factors: int
    held_out_error: float
    training_error: float | None


@dataclass
class Result:
    """One family's figures on the test part, with its tuned settings."""

    name: str
    settings: dict[str, Any]
    validation_error: float | None
    quality: dict[str, float]  # ndcg, recall and coverage; or rmse
    interval: tuple[float, float] | tuple[None, None]  # 95%, of ndcg or rmse; None on too few users
    fit_seconds: float
    score_seconds: float
    size_bytes: int
    over_ials: dict[str, Any] | None = None  # NDCG as a multiple of iALS's on the same users: value, low, high
    behind_best: bool = False  # whether a paired interval shows it to be worse than the first result
    curve: list[CurvePoint] = field(default_factory=list)


@dataclass
class Standings:
    """The results of every family on one task."""

    task: Task
    eligible: int  # users with a new like, or ratings, in the test part
    judged: int  # the sample of those that was scored
    judged_users: int
    more_users_needed: int  # for a verdict
    tuned: bool
    results: list[Result]  # best first
    skipped: dict[str, str]  # the reason, by family


@dataclass
class Comparison:
    """All that `compare` found. `--json` prints it field by field."""

    events: int
    training_events: int
    users: int  # in training
    items: int
    k: int
    standings: list[Standings]
    left_out: dict[str, int] = field(default_factory=dict)  # rows of the file, by cause
    timed: bool = True  # else the order of the rows stood in for time


def compare(
    log: Part,
    families: Sequence[Family],
    k: int,
    progress: Progress = no_progress,
    curves: bool = True,
    offered: Offered | None = None,
) -> Comparison:
    """Tune each family on a validation part, refit it, and judge it on the last fifth of the log.

    `k` is the list length. With `curves`, the best factor models are also refitted at each of CURVE_RANKS. A family
    that fails, or would not fit in memory, is skipped with the reason. Lists hold only what is `offered`.

    Raises StreamrecError if the log is empty, cannot be split in time, or has no returning user to judge.
    """
    if not len(log.value):
        raise StreamrecError("the log holds no events to learn from")
    past, future = log.split(TEST_SHARE)
    if not len(past.value):
        raise StreamrecError("the log cannot be split in time: most of its events share its earliest timestamp")
    validation_cut, test_cut = Cut.of(*past.split(VALIDATION_SHARE), offered), Cut.of(past, future, offered)
    standings = []
    for task in dict.fromkeys(family.task for family in families):
        validation, test = (
            RankingJudge.of(cut, k) if task == "ranking" else RatingJudge.of(cut) for cut in (validation_cut, test_cut)
        )
        if not test.eligible:
            wanted = "likes a new item" if task == "ranking" else "rates an item"
            raise StreamrecError(
                f"nothing to judge by: no returning user {wanted} in the last {TEST_SHARE:.0%} of the log"
            )
        for_task = [family for family in families if family.task == task]
        with threadpool_limits(allowed_cores(), "blas"):  # BLAS does not see a container's quota
            standings.append(_compare_task(for_task, validation, test, progress, CURVES * curves))
    return Comparison(len(log.value), len(past.value), test_cut.users, test_cut.items, k, standings)


def _compare_task(families: list[Family], validation: Judge, test: Judge, progress: Progress, curves: int) -> Standings:
    task = families[0].task
    finished: dict[str, tuple[Family, Result, Evaluation]] = {}
    skipped = {}
    for done, family in enumerate(families):
        progress(f"{task}: {family.name}", done / (len(families) + curves))
        try:
            _check_memory(family, family.trials, test.data.shape)
            finished[family.name] = family, *_tune_and_test(family, validation, test)
        except _FAILURES as error:
            skipped[family.name] = str(error) or "ran out of memory"

    ranked = sorted(finished.values(), key=lambda entry: entry[2].error)
    cases = {name: evaluation.cases for name, (_, _, evaluation) in finished.items()}
    user = test.users if isinstance(test, RankingJudge) else test.held_out.user  # of each case
    results = [result for _, result, _ in ranked]
    for result in results:
        own, best = cases[result.name], cases[results[0].name]
        smaller, larger = (own, best) if task == "ranking" else (best, own)
        result.behind_best = side(paired_ratio(smaller, larger, user)) < 0
        if "ials" in cases:
            result.over_ials = paired_ratio(own, cases["ials"], user)

    with_rank = [(family, result) for family, result, _ in ranked if "factors" in result.settings]
    for done, (family, result) in enumerate(with_rank[:curves], len(families)):
        progress(f"{task}: {family.name} at each rank", done / (len(families) + curves))
        result.curve = _curve(family, result.settings, test)

    counted = informative_users(user, *cases.values()) if task == "ranking" and cases else len(test.users)
    more, tuned = max(LEAST_USERS - counted, 0), validation.eligible > 0
    return Standings(task, test.eligible, len(user), len(test.users), more, tuned, results, skipped)


def _tune_and_test(family: Family, validation: Judge, test: Judge) -> tuple[Result, Evaluation]:
    trials = family.trials if validation.eligible else []
    errors = [validation.judge(family.fit(validation.data, **trial)).error for trial in trials]
    chosen = family.trials[int(np.argmin(errors)) if errors else 0]
    started = perf_counter()
    model = family.fit(test.data, **chosen)
    fitted = perf_counter()
    evaluation = test.judge(model)
    seconds = fitted - started, perf_counter() - fitted
    interval = test.estimate(evaluation)[1:] if len(test.users) >= LEAST_USERS else (None, None)
    least = min(errors, default=None)
    return Result(family.name, dict(chosen), least, evaluation.figures, interval, *seconds, size_of(model)), evaluation


def _curve(family: Family, settings: Trial, test: Judge) -> list[CurvePoint]:
    """Measure the error at each rank, with the other settings as tuned. Stop at the first fit that fails."""

    def point(trial: Trial) -> CurvePoint:
        _check_memory(family, [trial], test.data.shape)
        model = family.fit(test.data, **trial)
        return CurvePoint(trial["factors"], test.judge(model).error, test.training_error(model))

    points = []
    with suppress(*_FAILURES):
        for rank in CURVE_RANKS:
            if rank <= min(test.data.shape[:2]):
                points.append(point({**settings, "factors": rank}))
    return points


def _check_memory(family: Family, trials: Sequence[Trial], shape: Shape) -> None:
    tables = max(family.table_bytes(shape, trial) for trial in trials)
    needed = tables + _BYTES_PER_ENTRY * shape.entries + 16 * min(SCORES_PER_BLOCK, shape.users * shape.items)
    if needed > (available := available_bytes()):
        raise MemoryError(f"needs about {needed / 1e6:,.0f} MB of memory, and {available / 1e6:,.0f} MB is free")
