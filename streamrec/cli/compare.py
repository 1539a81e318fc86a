"""`streamrec compare`"""

from collections import Counter
from pathlib import Path
from typing import Annotated

import typer

from streamrec.cli.item_files import ItemsOption, ItemSourceOption, read_catalog
from streamrec.cli.terminal import (
    ConfigOption,
    HtmlOption,
    JsonOption,
    SourceOption,
    print_json,
    print_table,
    printable,
    progress_bar,
    read_settings,
)
from streamrec.errors import StreamrecError
lazy from streamrec.evaluation.families import comparison, registry, report
lazy from streamrec.evaluation.families.data import look_like_ratings
lazy from streamrec.evaluation.families.scoring import Part
lazy from streamrec.evaluation.html import check_destination
lazy from streamrec.evaluation.past_catalog import PastCatalog
lazy from streamrec.settings.slots import Slot
lazy from streamrec.training.log import load_log


def compare(
    file: Annotated[Path, typer.Argument(help="A log of events: CSV, JSON, Parquet or a folder of parts.")],
    models: Annotated[
        list[str] | None, typer.Option(metavar="NAME,…", help="Only these families, such as ials,ease,item-knn.")
    ] = None,
    ratings: Annotated[
        bool | None,
        typer.Option("--ratings/--no-ratings", help="Whether `value` holds ratings. Default: if it looks like it."),
    ] = None,
    html: HtmlOption = Path("compare.html"),
    source: SourceOption = None,
    items: ItemsOption = None,
    item_source: ItemSourceOption = None,
    config: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Rank the classic model families on a log. Needs no servers."""
    settings = read_settings(config)
    names = [name.strip().lower() for listed in models or [] for name in listed.split(",")]
    families = registry.families(settings.model, names)
    for read in filter(None, (file, items)):
        check_destination(html, read)
    described = read_catalog(items, item_source, settings)

    with progress_bar() as progress:
        progress("reading the log", 0)
        log = load_log(file, settings.source(source), settings.events)
        if ratings is None:
            ratings = look_like_ratings(log.events, log.value)
        families = [family for family in families if ratings or family.task == "ranking"]
        if unfit := [name for name in names if all(family.name != name for family in families)]:
            raise StreamrecError(f"{unfit[0]} predicts ratings; pass --ratings if `value` holds them")
        humans = Part(log.events, log.value).without_bots(settings.events.max_items_per_user)
        slot = Slot(where=settings.ranking.where)
        past = PastCatalog.of(log, (), slot, described)
        outcome = comparison.compare(
            humans,
            families,
            settings.ranking.list_length,
            progress,
            offered=lambda keys, now: past.offered(slot, keys, now if log.timed else None),
        )

    bots = len(log.value) - len(humans.value)
    outcome.left_out, outcome.timed = dict(log.dropped + Counter(invalid=log.rejected, bots=bots)), log.timed
    if as_json:
        print_json(outcome)
    else:
        print(report.overview(outcome))
        for standings in outcome.standings:
            print()
            print_table(*report.table(standings, outcome.k))
            print(*report.notes(standings), sep="\n")
        print("\nConclusion", *map(report.conclusion, outcome.standings), sep="\n")
    report.page(outcome, file.name).write(html)
    if not as_json:
        print(f"\nThe report is in {printable(html)}.")
    if not any(standings.results for standings in outcome.standings):
        name, reason = next(iter(outcome.standings[0].skipped.items()))
        raise StreamrecError(f"no family could be fitted; {name}: {reason}")
