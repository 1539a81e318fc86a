"""When each kind of problem exists. These functions are pure."""

from collections.abc import Iterator
from datetime import timedelta
from itertools import takewhile

from streamrec.positions import Partition
from streamrec.services.queries.facts import BEHIND, LATE, Facts
from streamrec.services.queries.problems import REMEDIES, Problem
from streamrec.services.runtime.schedule import retrains_overdue
from streamrec.settings.slots import differing_settings
from streamrec.store.activity import LOGGED
from streamrec.store.intake import Minute

_RECENT = timedelta(minutes=5)
_TOLERATED_SHARE, _TOLERATED_RECORDS = 0.01, 4
_USABLE_RECORDS_MISSED = 100
_DAMAGE_CONFIRMED_WITHIN = timedelta(seconds=90)  # a process that found it tries again every 30 s
_LOADING = timedelta(minutes=2)
_OLD_MODEL, _OLD_TREND = timedelta(days=3), timedelta(minutes=10)

Findings = Iterator[tuple[str, str]]  # a problem's name, and what is wrong


def problems_in(facts: Facts) -> list[Problem]:
    """The gravest first."""
    found = [each for look in (_services, _backlog, _records, _models, _trend, _settings) for each in look(facts)]
    return [Problem.of(*each) for each in sorted(found, key=lambda each: list(REMEDIES).index(each[0]))]


def _services(facts: Facts) -> Findings:
    for name in facts.topics.missing:
        yield "TopicMissing", f"the topic {name} does not exist"
    if facts.topics.outage:
        yield "Outage", facts.topics.outage
    elif not facts.topics.missing:  # either would be the cause of these
        for cause in sorted({worker["outage"] for worker in facts.workers if worker["outage"]}):
            names = [worker["worker"] for worker in facts.workers if worker["outage"] == cause]
            yield "Outage", f"{_workers(names)} cannot go on: {cause}"
        if facts.scheduler_outage:
            yield "Outage", f"the scheduler cannot go on: {facts.scheduler_outage}"
    if not facts.awaits_events:
        if not facts.workers:
            yield "NoWorker", "no worker is running, so no list changes"
        if not facts.scheduler:
            yield "NoScheduler", "no scheduler is running, so the model and the trend stand still"


def _backlog(facts: Facts) -> Findings:
    for cause in dict.fromkeys(each.halted for each in facts.topics.inputs if each.halted):
        yield "InputHalted", cause
    working = any(not worker["outage"] for worker in facts.workers)
    if not (now := facts.topics.backlog) or not working or facts.topics.missing:
        return  # another problem names the cause
    halted = {str(Partition(each.topic, each.partition)) for each in facts.topics.inputs if each.halted}
    waiting = {name: span for name, span in now.unread.items() if name not in halted}
    count = sum(end - start for start, end in waiting.values())

    def has_waited(age: timedelta) -> bool:
        """Whether a record that was unread then still is. Producers' clocks play no part in this."""
        then = facts.backlogs[age]
        return any(
            name in waiting and waiting[name][0] < end for name, (_, end) in (then.unread if then else {}).items()
        )

    if has_waited(BEHIND) and (then := facts.backlogs[BEHIND]) and now.lag >= then.lag:
        yield "FallingBehind", f"the lag is {count:,}, and has not shrunk in a minute"
    elif has_waited(LATE):
        yield "ListsLate", f"the lag is {count:,}, and some records have waited over {LATE.seconds} s"


def _records(facts: Facts) -> Findings:
    # A few bad records are routine, unless nothing else has ever come.
    tolerated = _TOLERATED_RECORDS if facts.totals.get(LOGGED) else 0
    for topic, minutes in facts.minutes.items():
        if topic not in facts.settings.input_topics:
            continue
        recent = [minute.outcomes for minute in minutes if minute.age <= minutes[0].age + _RECENT]
        total = sum(each.usable + each.dropped + each.rejected for each in recent)
        rejected, misread = sum(each.rejected for each in recent), sum(each.misread for each in recent)
        # On a topic that has gone quiet, only a producer that was last seen broken is still a problem.
        share = _TOLERATED_SHARE if minutes[0].age <= _RECENT else 0.5
        if rejected > max(tolerated, share * total):
            yield "DeadLetters", f"{rejected:,} of the latest {total:,} records of {topic} could not be read"
        if dropped := _suspicious_drops(minutes, is_first=not tolerated):
            yield "NothingUsable", f"the latest {dropped:,} records of {topic} were all dropped"
        source = (facts.settings.event_topics | facts.settings.item_topics)[topic]
        if misread > share * total and source.type is None and source.available is None:
            yield "FieldNotRead", f"on {topic}, {next(each.advice for each in recent if each.advice)}"


def _suspicious_drops(minutes: list[Minute], is_first: bool) -> int:
    """The drops since the last usable record, if the topic's usual mix would have held many usable ones."""
    barren = list(takewhile(lambda minute: not minute.outcomes.usable, minutes))
    dropped, before = sum(m.outcomes.dropped for m in barren), [m.outcomes for m in minutes[len(barren) :]]
    usual = sum(each.usable for each in before) / sum(each.usable + each.dropped for each in before) if before else 1
    return dropped if is_first or dropped * usual >= _USABLE_RECORDS_MISSED else 0


def _models(facts: Facts) -> Findings:
    active, model = facts.state.active_version, facts.model
    behind = [worker["worker"] for worker in facts.workers if worker["model_version"] != active]
    if active and (not model or (model.damaged_at and facts.clock - model.damaged_at < _DAMAGE_CONFIRMED_WITHIN)):
        yield "ModelDamaged", f"model {active} is damaged, so an earlier one or the trend serves in its place"
    elif behind and facts.clock.timestamp() - facts.state.model_changed / 1e6 > _LOADING.total_seconds():
        yield "WorkerOnOldModel", f"{_workers(behind)} did not load model {active}"
    last = next((job for job in facts.retrains if job.finished_at), None)
    if last and last.status == "failed":
        yield "RetrainFailed", f"the last retrain failed: {last.message}"
    # With too little data for a first model, there is nothing to mend. Nor is there once the refused one is activated.
    if last and last.status == "refused" and last.version != active:
        yield "RetrainRefused", f"the last retrain was refused: {last.message}"
    age = facts.clock - model.created_at if model else timedelta()
    if model and age > _OLD_MODEL and retrains_overdue(facts.settings.scheduler, model.created_at, facts.clock):
        yield "ModelOld", f"model {active} is {age.days} days old" + ", and pinned" * facts.state.pinned


def _trend(facts: Facts) -> Findings:
    waited = facts.clock - (facts.trend_queued_at or facts.clock)
    if facts.scheduler and waited > _OLD_TREND + timedelta(seconds=facts.settings.ranking.trend_interval_seconds):
        yield "TrendStale", f"the trend lacks the events of the last {waited.total_seconds() / 60:,.0f} minutes"
    if not facts.scheduler and not facts.state.trend_fits_model:
        yield "TrendStale", "the trend is not the active model's until a scheduler recounts it"


def _settings(facts: Facts) -> Findings:
    in_force, differing = facts.state.list_settings, dict[str, list[str]]()
    for worker in facts.workers:
        if in_force and (others := differing_settings(worker["list_settings"] or {}, in_force)):
            differing.setdefault(", ".join(others), []).append(worker["worker"])
    for difference, names in differing.items():
        yield "SettingsDiffer", f"{_workers(names)} started with other values of {difference}"
    yield from (("RuleIdle", rule) for rule in facts.idle_rules)
    if facts.state.rebuilding:
        yield "RebuildNeeded", "a rebuild has begun and has not finished"
    elif not facts.state.counts_as(facts.settings.events):
        yield "RebuildNeeded", "the event settings are not those in force"


def _workers(names: list[str]) -> str:
    return f"worker{'s' * (len(names) > 1)} {', '.join(names)}"
