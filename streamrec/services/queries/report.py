"""The report: what users did in each slot and variant, with intervals, and each experiment's verdict."""

from dataclasses import dataclass
from datetime import date, datetime

from streamrec.errors import BadRequestError
from streamrec.history.entry import SECOND
from streamrec.inference.estimates import Estimate, Sample, mean_of, rate_of
from streamrec.inference.verdict import CLICKS, POSITIVE, Verdict, judge
from streamrec.services.queries.times import moment
from streamrec.services.runtime.deployment import Deployment
from streamrec.settings.experiments import REVENUE, Experiment
from streamrec.settings.slots import DEFAULT_SLOT
from streamrec.store import state, totals, user_counts
from streamrec.store.outcome_state import Group
from streamrec.store.state import State
from streamrec.store.totals import Counts, Moments, Summary, Totals
from streamrec.store.totals import Day as Day
from streamrec.store.user_counts import DAYS_KEPT

FIGURES = tuple(user_counts.NAMES.values())
_LATE_SECONDS = 60
_NOTHING = Moments(0, 0)
_NOBODY = Summary(0, **dict.fromkeys(FIGURES, _NOTHING), by_type={}, hits_by_positive=0, clicks_by_impressions=0)


@dataclass(frozen=True)
class Row(Counts):
    slot: str
    experiment: str | None
    variant: str | None
    started: datetime | None  # the experiment
    hit_rate: Estimate | None  # among positive events; None in a slot that is not pushed
    click_rate: Estimate | None  # among impressions
    per_user: dict[str, Estimate | None]  # each of FIGURES
    by_type_per_user: dict[str, Estimate | None]
    daily: list[Day]


@dataclass(frozen=True)
class Report:
    since: date | None  # the first day of the rows' period; None for all time
    today: date
    rows: list[Row]
    verdicts: list[Verdict]  # each from its experiment's start, whatever the period
    ended: list[Row]  # of experiments that have since been changed or removed
    notes: list[str]


def read_report(deployment: Deployment, days: int | None = None) -> Report:
    """For the last `days` days in UTC, today included, or else for all time."""
    if days and days > DAYS_KEPT:
        raise BadRequestError(f"counts are kept by day for {DAYS_KEPT} days, not {days:,}; omit days for all time")
    with deployment.database.long_transaction(snapshot=True) as tx:
        now, clock, counted = state.read(tx), state.clock(tx), totals.read(tx, days)
    running = {
        slot: [Group(slot, each.name, variant, now.experiment_starts[slot]) for variant in each.variants]
        for slot, each in now.experiments.items()
    }
    current = [group for groups in running.values() for group in groups]
    others = [group for group in counted.period if group not in current]
    shown = [*current, *(group for group in others if not group.experiment)]
    shown.sort(key=lambda group: (group.slot != DEFAULT_SLOT, group.slot))
    return Report(
        counted.since,
        moment(clock).date(),
        rows=[_row(group, counted, now) for group in shown],
        verdicts=[_verdict(now.experiments[slot], groups, counted, clock) for slot, groups in running.items()],
        ended=[_row(group, counted, now) for group in others if group.experiment],
        notes=_notes(deployment, counted, now),
    )


def _row(group: Group, counted: Totals, now: State) -> Row:
    of = counted.period.get(group, _NOBODY)
    samples = {name: Sample(of.users, *getattr(of, name)) for name in FIGURES}
    has_hits = group.slot in now.slots or of.hits.sum
    return Row(
        slot=group.slot,
        experiment=group.experiment,
        variant=group.variant,
        started=moment(group.started) if group.experiment else None,
        users=of.users,
        **{name: round(sample.sum) for name, sample in samples.items() if name != REVENUE},
        revenue=float(of.revenue.sum),
        by_type={kind: round(each.sum) for kind, each in of.by_type.items()},
        hit_rate=rate_of(samples["hits"], samples["positive"], of.hits_by_positive) if has_hits else None,
        click_rate=rate_of(samples["clicks"], samples["impressions"], of.clicks_by_impressions),
        per_user={name: mean_of(sample) for name, sample in samples.items()},
        by_type_per_user={kind: mean_of(Sample(of.users, *each)) for kind, each in of.by_type.items()},
        daily=counted.daily.get(group, []),
    )


def _verdict(experiment: Experiment, groups: list[Group], counted: Totals, clock: int) -> Verdict:
    summaries = [counted.whole.get(group, _NOBODY) for group in groups]
    if experiment.goal == REVENUE:
        goal, moments = REVENUE, [each.revenue for each in summaries]
    elif experiment.goal:
        goal, moments = f"{experiment.goal} events", [each.by_type.get(experiment.goal, _NOTHING) for each in summaries]
    elif any(each.impressions.sum for each in summaries):
        goal, moments = CLICKS, [each.clicks for each in summaries]
    else:
        goal, moments = POSITIVE, [each.positive for each in summaries]
    samples = [Sample(each.users, *sums) for each, sums in zip(summaries, moments, strict=True)]
    age = (clock - groups[0].started) / SECOND
    return judge(experiment, goal, dict(zip(experiment.variants, samples, strict=True)), age)


def _notes(deployment: Deployment, counted: Totals, now: State) -> list[str]:
    notes = []
    if counted.waiting_seconds > _LATE_SECONDS:
        notes.append(f"The counts are {counted.waiting_seconds / 60:,.0f} min behind; check that a scheduler runs.")
    settings, in_force = deployment.settings, {each.fingerprint for each in now.experiments.values()}
    for each in settings.experiments.values():
        if (own := settings.experiment(each.slot)) and own.fingerprint not in in_force:
            notes.append(
                f"The experiment {own.name}, as these settings have it, starts once a worker starts with them."
            )
    return notes
