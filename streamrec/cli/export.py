"""The `export` commands."""

import sys
from pathlib import Path
from typing import Annotated
lazy import shutil

import typer

from streamrec.cli import terminal
from streamrec.cli.terminal import ConfigOption, JsonOption, SlotOption, connect
lazy from streamrec.services.admin.export.events import export_events
lazy from streamrec.services.admin.export.lists import export_lists
lazy from streamrec.services.admin.export.user import export_user

FileArgument = Annotated[Path, typer.Argument(help="Where to write: NAME.parquet, NAME.csv or NAME.jsonl.")]

app = typer.Typer(help="Write out every list, the log, or one person's data.", no_args_is_help=True)


@app.command()
def lists(
    file: FileArgument, slot: SlotOption = None, config: ConfigOption = None, as_json: JsonOption = False
) -> None:
    """Rank every user's list now, and write rows of user_id, rank, item_id and score."""
    terminal.interrupt_once()
    with connect(config) as deployment, terminal.progress_bar() as progress:
        done = export_lists(deployment, file, slot, progress)
    origin = f"slot {done.slot}, model {done.model_version or '–'}"
    _report(as_json, done, f"Wrote {done.rows:,} rows for {done.users:,} users to {file} ({origin}).", done.warnings)


@app.command()
def events(file: FileArgument, config: ConfigOption = None, as_json: JsonOption = False) -> None:
    """Write the log and the aliases, as a file that `import` reads back."""
    terminal.interrupt_once()
    with connect(config) as deployment, terminal.progress_bar() as progress:
        done = export_events(deployment, file, progress)
    _report(as_json, done, f"Wrote {done.events:,} events and {done.aliases:,} aliases to {file}.", done.warnings)


@app.command()
def user(
    user_id: Annotated[str, typer.Argument(metavar="ID", help="An account, or one of its devices.")],
    config: ConfigOption = None,
    as_json: Annotated[bool, typer.Option("--json", hidden=True)] = True,  # scripts give it to every command
) -> None:
    """Print everything that is held on one person, as JSON."""
    with connect(config) as deployment, export_user(deployment, user_id) as document:
        shutil.copyfileobj(document, sys.stdout.buffer)
    sys.stdout.flush()


def _report(as_json: bool, done: object, sentence: str, warnings: list[str]) -> None:
    terminal.print_result(as_json, done, sentence)
    for warning in warnings:
        typer.echo(f"warning: {terminal.printable(warning)}", err=True)
