"""Everything between reading the log and storing a model: tune, check, refit and index."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import asdict, dataclass, field, replace
from functools import cache, partial
from time import perf_counter
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamrec.catalog.catalog import NO_CATALOG, Catalog
from streamrec.errors import StreamrecError
from streamrec.history.histories import Events, Histories
from streamrec.progress import Progress, no_progress
from streamrec.ranking.model import Model, Search, list_kind
from streamrec.ranking.network import Network
from streamrec.ranking.params import RankingParams
from streamrec.settings import Settings
from streamrec.settings.model import ModelSettings
from streamrec.settings.slots import Slot
from streamrec.signals.als import ials
from streamrec.signals.als.factors import Factors, with_index
from streamrec.signals.als.ials import AlsParams
from streamrec.signals.registry import fit_signals
from streamrec.training.holdout import Holdout
from streamrec.training.metrics import bootstrap, coverage
from streamrec.training.scorer import Learnt, learn_network
from streamrec.training.tuning import tune

RETRAINS_PER_SEARCH = 7
_TOLERATED_LOSS = 0.03  # of a rival's NDCG
_SAMPLE_USERS = 1_000


class TooLittleData(StreamrecError):
    """Nothing can be fitted."""


class Candidate(NamedTuple):
    """A model that is ready to store, with the release check's result."""

    model: Model
    report: dict[str, Any]  # plain JSON; docs/ranking.md describes it
    refusal: str | None  # why the model should not go live


@dataclass(frozen=True)
class Verdict:
    """The settings chosen on the holdout, and how they scored."""

    als_params: AlsParams
    params: RankingParams
    search: Search
    reason: str
    scores: dict[str, float] = field(default_factory=dict)
    judged_events: int = 0
    refusal: str | None = None
    learnt: Mapping[str, Learnt] = field(default_factory=dict)  # by `list_kind`

    def model(self, factors: Factors, histories: Histories) -> Model:
        """With these settings, for factors that were fitted on these histories."""
        networks: dict[str, Network] = {kind: each.network for kind, each in self.learnt.items() if each.network}
        return Model(factors, self.params, self.search, fit_signals(histories), networks)


def build_candidate(
    events: Events,
    users: int,
    previous: Model | None,
    settings: Settings,
    catalog: Catalog = NO_CATALOG,
    progress: Progress = no_progress,
    train: Callable[..., Factors] = ials.train,
) -> Candidate:
    """Tune, fit, index and check a model of `events`, which are in any order. Raises TooLittleData.

    `train(histories, als_params, progress)` makes the one fit of the full log.
    """
    model_settings, ranking_settings = settings.model, settings.ranking
    if not (events.strength > 0).any():
        raise TooLittleData("there is too little data to train on: no user has liked an item")
    times = [perf_counter()]

    progress("tuning", 0)
    holdout = Holdout(
        events, users, ranking_settings, model_settings.seed, settings.scheduler.retrain_interval_seconds, catalog
    )
    verdict = choose_settings(holdout, len(events.user), previous, model_settings, settings.all_rules)
    failure_of = _fit_check(holdout, verdict)
    holdout.forget()
    times.append(perf_counter())

    histories = Histories.of(events, users)
    if not (histories.entries["opinion"] > 0).any():
        raise TooLittleData("there is too little data to train on: every like is cancelled by a dislike")
    factors = train(histories, verdict.als_params, progress)
    times.append(perf_counter())

    progress("indexing", 0)
    active = np.random.default_rng(model_settings.seed).permutation(np.flatnonzero(histories.lengths))
    sample, k = histories.take(active[:_SAMPLE_USERS]), ranking_settings.list_length
    most, weights = max(k, verdict.params.fold_in_candidates), verdict.params.recency.weights(sample)
    factors = with_index(factors, sample, most, model_settings.retrieval, weights)
    model = verdict.model(factors, histories).with_pairs(events)
    times.append(perf_counter())

    report = {
        "events": len(events.user),
        "users": len(active),
        "items": len(factors.keys),
        "settings": asdict(verdict.als_params) | verdict.params.to_json(),
        "reason": verdict.reason,
        "scores": verdict.scores,
        "networks": {kind: {"kept": bool(network), **scores} for kind, (network, scores) in verdict.learnt.items()},
        "judged_events": verdict.judged_events,
        "coverage": round(coverage(factors.top(model.fold_in(sample), k, sample)[0], len(factors.keys)), 4),
        "index": factors.index_report,
        "seconds": dict(zip(("tune", "fit", "index"), np.diff(times).round(2).tolist(), strict=True)),
    }
    return Candidate(model, report, verdict.refusal or failure_of(factors))


def choose_settings(
    holdout: Holdout, events: int, previous: Model | None, settings: ModelSettings, slots: Collection[Slot] = ()
) -> Verdict:
    """Tune on the holdout's first half, and judge on its second. A tie keeps the previous settings."""
    before = (previous.factors.als_params, previous.params) if previous else None
    params = replace(
        previous.params if previous else RankingParams(), timed=holdout.timed, attributes=holdout.telling_attributes()
    )
    kept = starting_als_params(previous, settings), params.fixed_by(holdout.settings)
    if not holdout.can_judge:
        return Verdict(*kept, Search(), "too little data to judge, so nothing was tuned")

    search = previous.search if previous else Search()
    same_kind = before is not None and before[0] == kept[0]
    thorough = not same_kind or events >= 2 * search.events or search.retrains_since + 1 >= RETRAINS_PER_SEARCH
    search = Search(events) if thorough else Search(search.events, search.retrains_since + 1)
    half = holdout.second
    user = half.visits.user_of_target

    @cache
    def gains(tried: tuple[AlsParams, RankingParams]) -> NDArray[np.float64]:
        return holdout.blend_gains(half, holdout.model(*tried))

    trending = cache(partial(holdout.trending_gains, half))
    # A network, which is learnt anew each time, makes up for what the blend drifts between searches.
    is_settled = not thorough and kept == before and previous is not None and bool(previous.networks)
    if is_settled and gains(kept).mean() > trending(kept[1].half_lives.fast).mean():
        chosen, tuned, reason = kept, kept, "the previous settings stay until the next search"
    else:
        tuned = tune(holdout, *kept, settings, thorough)
        chosen = tuned if bootstrap(gains(tuned) - gains(kept), user).exceeds_its_error else kept
        start = "previous" if previous else "default"
        reason = f"tuning beat the {start} settings" if chosen is tuned else f"tuning did not beat the {start} settings"

    rivals = {"trending": trending(tuned[1].half_lives.fast)}
    if before:
        rivals["previous"] = gains(before)
    scores = {name: round(float(values.mean()), 5) for name, values in ({"candidate": gains(chosen)} | rivals).items()}
    # Whoever asks for plain fold-in has chosen it over trending.
    contested = [name for name in rivals if not (name == "trending" and holdout.settings.plain_fold_in)]
    refusal = None
    if winner := next((name for name in contested if _clearly_worse(gains(chosen), rivals[name], user)), None):
        rival = "trending" if winner == "trending" else "the previous settings"
        refusal = f"clearly worse than {rival}: NDCG {scores['candidate']:.4f} against {scores[winner]:.4f}"
    learnt = _learn_networks(
        holdout, holdout.model(*chosen), slots, settings.seed, previous.networks if previous else ()
    )
    return Verdict(*chosen, search, reason, scores, len(user), refusal, learnt)


def _learn_networks(
    holdout: Holdout, model: Model, slots: Collection[Slot], seed: int, live: Collection[str]
) -> dict[str, Learnt]:
    """One for each kind of list that is asked for. Whoever sets a part of the blend has asked for the blend."""
    settings = holdout.settings
    if settings.plain_fold_in or settings.weights or settings.softness:
        return {}
    kinds = {
        list_kind(slot.allow_repeats): bool(slot.allow_repeats)
        for slot in [settings.slot(), *slots]
        if slot.ranker == "learned"
    }
    return {kind: learn_network(holdout, model, repeats, seed, kind in live) for kind, repeats in kinds.items()}


def starting_als_params(previous: Model | None, settings: ModelSettings) -> AlsParams:
    """The settings' values, then the previous model's α and λ where those still mean the same, then defaults."""
    fixed = settings.model_dump(include=set(asdict(AlsParams())), exclude_none=True)
    old = previous.factors.als_params if previous else None
    if old and (old.frequency_scaling, old.confidence) == (settings.frequency_scaling, settings.confidence):
        return replace(old, **fixed)
    # Frequency scaling multiplies λ by some hundreds to the power of ν.
    regularization = AlsParams.regularization / 3 ** round(5 * settings.frequency_scaling)
    return replace(AlsParams(regularization=regularization), **fixed)


def _clearly_worse(ours: NDArray[np.float64], theirs: NDArray[np.float64], user: NDArray[np.int32]) -> bool:
    return bootstrap(ours - theirs * (1 - _TOLERATED_LOSS), user).high < 0


def _fit_check(holdout: Holdout, verdict: Verdict) -> Callable[[Factors], str | None]:
    """A test for a broken fit. The full fit has seen the holdout, so it should not trail one that has not."""
    if not verdict.judged_events:
        return lambda factors: None
    half, recency = holdout.second, verdict.params.recency
    partial_fit = holdout.fold_in_gains(half, holdout.factors(verdict.als_params), recency)

    def failure_of(factors: Factors) -> str | None:
        full = holdout.fold_in_gains(half, factors, recency)
        if not _clearly_worse(full, partial_fit / 2, half.visits.user_of_target):
            return None
        return f"the fit of the full log failed: NDCG {full.mean():.4f} against {partial_fit.mean():.4f} on part of it"

    return failure_of
