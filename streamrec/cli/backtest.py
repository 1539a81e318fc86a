"""`streamrec backtest`"""

from pathlib import Path
from typing import Annotated

import typer

from streamrec.cli.item_files import ItemsOption, ItemSourceOption, read_catalog
from streamrec.cli.terminal import (
    ConfigOption,
    HtmlOption,
    JsonOption,
    SlotOption,
    SourceOption,
    print_json,
    print_table,
    printable,
    progress_bar,
    read_settings,
)
from streamrec.errors import StreamrecError
lazy from streamrec.evaluation import report
lazy from streamrec.evaluation.backtest import run_backtest
lazy from streamrec.evaluation.html import check_destination
lazy from streamrec.evaluation.past_catalog import PastCatalog
lazy from streamrec.evaluation.scorecard import scorecard
lazy from streamrec.training.log import load_log


def backtest(
    file: Annotated[Path, typer.Argument(help="A log of events with times: CSV, JSON, Parquet or a folder of parts.")],
    last: Annotated[float, typer.Option(metavar="SHARE", help="The newest share of the events, to judge.")] = 0.2,
    retrain_hours: Annotated[
        float | None,
        typer.Option(metavar="HOURS", help="Between retrains. Default: the scheduler's, or longer for a long log."),
    ] = None,
    slot: SlotOption = None,
    html: HtmlOption = Path("backtest.html"),
    source: SourceOption = None,
    items: ItemsOption = None,
    item_source: ItemSourceOption = None,
    config: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Replay a log, and judge streamrec's lists beside the baselines'. Needs no servers."""
    settings = read_settings(config)
    judged = settings.slot(slot)
    if not 0 < last < 1:
        raise StreamrecError(f"--last is a share between 0 and 1, not {last}")
    if retrain_hours is not None and not 0 < retrain_hours <= 1e6:
        raise StreamrecError(f"--retrain-hours must be above 0 and at most a million, not {retrain_hours}")
    for read in filter(None, (file, items)):
        check_destination(html, read)
    described = read_catalog(items, item_source, settings)

    with progress_bar() as progress:
        progress("reading the log", 0)
        log = load_log(file, settings.source(source), settings.events)
        if not log.timed:
            raise StreamrecError(f"{file} has no timestamps, so it cannot be replayed; `streamrec compare` needs none")
        seconds = retrain_hours and retrain_hours * 3_600
        past = PastCatalog.of(log, list(settings.events.counted_weights), judged, described)
        outcome = run_backtest(log.events, len(log.user_ids), settings, progress, last, seconds, slot=judged, past=past)
        progress("scoring", 0)
        card = scorecard(outcome) | {"left_out": dict(log.dropped, invalid=log.rejected)}

    if as_json:
        print_json(card)
    else:
        print(*report.overview(card), "", sep="\n")
        if left_out := sum(card["left_out"].values()):
            print(f"{left_out:,} rows of the file were invalid or dropped; --json counts them by cause.\n")
        print_table(*report.methods(card))
        print(report.new_and_rare(card), end="\n\n")
        for table in report.intervals(card), *report.together(card):
            print_table(*table)
        print(report.conclusion(card))
    report.page(card, file.name).write(html)
    if not as_json:
        print(f"The report is in {printable(html)}.")
