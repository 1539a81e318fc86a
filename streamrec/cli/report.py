"""`streamrec report`"""

from pathlib import Path
from typing import Annotated

import typer

from streamrec.cli.terminal import ConfigOption, JsonOption, connect, print_json, print_table, printable
lazy from streamrec.cli import report_layout
lazy from streamrec.services.queries.report import read_report


def report(
    days: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="Only the last N days in UTC, up to 92. Default: all time.")
    ] = None,
    html: Annotated[Path | None, typer.Option(metavar="FILE", help="Also write a page with plots.")] = None,
    config: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Show hits, clicks and revenue for each slot and variant, and each experiment's verdict."""
    with connect(config) as deployment:
        found = read_report(deployment, days)
    if html:
        report_layout.page(found).write(html)
    if as_json:
        return print_json(found)
    for table in report_layout.tables(found):
        print_table(*table)
    for sentence in [*report_layout.sentences(found), *([f"The page is in {html}."] if html else [])]:
        print(printable(sentence))
