"""Commands that look, and change nothing."""

from collections.abc import Callable
from typing import Annotated

import typer

from streamrec.cli.terminal import ConfigOption, JsonOption, SlotOption, connect, duration, print_json, print_table
lazy from streamrec.ranking.request import Request
lazy from streamrec.services.queries import lists, related
lazy from streamrec.services.queries.lists import Pick, Reasons
lazy from streamrec.services.queries.status import read_status
lazy from streamrec.services.runtime.snapshot import SnapshotLoader
lazy from streamrec.store.retrains import Retrain

CountOption = Annotated[int | None, typer.Option(min=1, max=500, help="The list's length. Default: the slot's.")]


def status(config: ConfigOption = None, as_json: JsonOption = False) -> None:
    """Show lag, counts, the model's age and anything that needs attention."""
    with connect(config) as deployment:
        now = read_status(deployment)
    if as_json:
        return print_json(now)
    model = f"{now.model_version}, {duration(now.model_age_seconds)} old" + ", pinned" * now.pinned
    rate = sum(worker["events_per_second"] for worker in now.workers)
    rows = [
        ("log", f"{now.events:,} events, {now.users:,} users ({now.bots:,} bots), {now.items:,} items"),
        ("lag", None if now.lag is None else f"{now.lag:,} records"),
        ("lists to refresh", "about " * now.stale_lists_estimated + f"{now.stale_lists:,}"),
        ("model", model if now.model_version else "none yet"),
        ("trend", "none yet" if now.trend_age_seconds is None else f"{duration(now.trend_age_seconds)} old"),
        ("workers", f"{len(now.workers)}, at {rate:,.0f} events/s"),
        ("scheduler", now.scheduler or "none"),
        *((f"retrain {job.id}", _described(job)) for job in now.retrains[:1]),
        ("dead letters", f"{now.dead_letters:,}"),
        *(("", f"{count:,}: {cause}") for cause, count in now.dead_letter_causes.items()),
        *((f"dropped: {cause}", f"{count:,}") for cause, count in now.dropped.items()),
        *(
            ("types without a weight" * (not place), f"{count:,}: {name}")
            for place, (name, count) in enumerate(now.dropped_types.items())
        ),
        *(("next", step) for step in now.next_steps),
        *(("PROBLEM", problem) for problem in now.problems),
    ]
    print_table(["", ""], rows)


def recommend(
    user: str,
    explain: Annotated[bool, typer.Option("--explain", help="Show the signals and past items behind each.")] = False,
    slot: SlotOption = None,
    config: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Rank one user's list now."""
    with connect(config) as deployment:
        snapshot = SnapshotLoader(deployment.database, slots=deployment.settings.all_rules).current
        found = lists.recommend(deployment, snapshot, user, explain, Request(slot=slot))
    if as_json:
        return print_json(found)
    title = f"{user}: {found.source}, from {found.event_count:,} events and model {found.model_version or '–'}"
    _print_picks(found.items, title + f"; variant {found.variant} of {found.experiment}" * bool(found.experiment))


def similar(
    item: str,
    count: CountOption = None,
    slot: SlotOption = None,
    config: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """List alternatives to an item."""
    _print_related(related.similar, "Similar to", item, Request(slot=slot, limit=count), config, as_json)


def together(
    item: str,
    count: CountOption = None,
    slot: SlotOption = None,
    config: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """List what is had in the same visit or basket as an item."""
    _print_related(related.together, "Together with", item, Request(slot=slot, limit=count), config, as_json)


def _print_related(
    query: Callable[..., list[Pick]], heading: str, item: str, request: Request, config: ConfigOption, as_json: bool
) -> None:
    with connect(config) as deployment:
        snapshot = SnapshotLoader(deployment.database, slots=[deployment.settings.slot(request.slot)]).current
        picks = query(deployment, snapshot, item, request)
    if as_json:
        return print_json({"item_id": item, "model_version": snapshot.version or None, "items": picks})
    _print_picks(picks, f"{heading} {item}, from model {snapshot.version or '–'}")


def _described(job: Retrain) -> str:
    """Its status says how it ended, which for these two is not how its model stands now."""
    return job.message if job.status in ("live", "held") else f"{job.status}: {job.message}".rstrip(": ")


def _print_picks(picks: list[Pick], title: str) -> None:
    columns: dict[str, list[object]] = {
        "#": list(range(1, len(picks) + 1)),
        "item": [pick.item_id for pick in picks],
        "title": [pick.title for pick in picks],
        "score": [f"{pick.score:.4g}" for pick in picks],
        "signals": [pick.reasons and _shares(pick.reasons) for pick in picks],
        "because of": [pick.reasons and _causes(pick.reasons) for pick in picks],
    }
    shown = {name: cells for name, cells in columns.items() if any(cells)}
    print_table(list(shown), zip(*shown.values(), strict=True), title)


def _shares(reasons: Reasons) -> str:
    return ", ".join(f"{name.replace('_', '-')} {share:.0%}" for name, share in reasons.shares.items())


def _causes(reasons: Reasons) -> str:
    return ", ".join(f"{past.title or past.item_id} {past.contribution:+.3g}" for past in reasons.because[:3])
