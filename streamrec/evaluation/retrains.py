"""Retraining streamrec at intervals through a log, with the baselines beside it."""

from collections.abc import Iterator, Sequence
from functools import cache, partial
from typing import NamedTuple

from streamrec.evaluation.baselines import Baselines, BaselineSettings
from streamrec.evaluation.past_catalog import PastCatalog
from streamrec.evaluation.replay import Ranker
from streamrec.history.histories import Histories
from streamrec.ranking.model import Model
from streamrec.settings import Settings
from streamrec.settings.slots import Slot
from streamrec.signals.als.ials import train
from streamrec.signals.snapshot import DEFAULT_HALF_LIVES
from streamrec.training.holdout import Holdout
from streamrec.training.release import Verdict, choose_settings
from streamrec.training.timeline import Timeline

OURS = "streamrec"


class Retrain(NamedTuple):
    """The outcome of one retrain at `time`, in µs, with a ranker for each method."""

    time: int
    verdict: Verdict
    baselines: BaselineSettings
    rankers: dict[str, Ranker]


def retrains(
    timeline: Timeline,
    at: Sequence[tuple[int, int]],
    settings: Settings,
    model_seconds: float,
    slot: Slot,
    past: PastCatalog,
) -> Iterator[Retrain]:
    """Retrain at each (tick, time in µs), on only the events before that time. Every ranker keeps `slot`'s rules."""
    live: Model | None = None
    baselines = Baselines(timeline, settings, slot, past)
    for tick, time in at:
        events = timeline.before(time)
        holdout = Holdout(
            events, timeline.users, settings.ranking, settings.model.seed, model_seconds, past.catalog, past.unavailable
        )
        verdict = choose_settings(holdout, len(events.user), live, settings.model, [slot])
        baselines.tune(holdout, verdict)
        holdout.forget()

        histories = Histories.of(events, timeline.users)
        fit = cache(partial(train, histories)) if (histories.entries["opinion"] > 0).any() else None
        if fit and not verdict.refusal:
            live = verdict.model(fit(verdict.als_params), histories)
        ours = Ranker(tick, live, live.half_lives if live else DEFAULT_HALF_LIVES, settings.ranking, slot)
        yield Retrain(time, verdict, baselines.tuned, {OURS: ours} | baselines.rankers(tick, histories, fit))
