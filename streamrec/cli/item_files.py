"""The options by which `backtest` and `compare` take a catalogue."""

import sys
from pathlib import Path
from typing import Annotated

import typer
lazy import polars as pl

from streamrec.cli.terminal import printable
from streamrec.errors import StreamrecError
lazy from streamrec.events.files.tally import Tally
lazy from streamrec.settings import Settings
lazy from streamrec.training.log import read_item_rows

ItemsOption = Annotated[
    Path | None, typer.Option("--items", metavar="FILE", help="The catalogue, for rules that name attributes.")
]
ItemSourceOption = Annotated[
    str | None, typer.Option("--item-source", metavar="NAME", help="Read --items through this table of the settings.")
]


def read_catalog(file: Path | None, source: str | None, settings: Settings) -> list[pl.DataFrame] | None:
    """Rows of ITEM_COLUMNS, or None without a file. Raises StreamrecError if most were lost, and says if any were."""
    if file is None:
        if source is not None:
            raise StreamrecError("--item-source needs --items FILE")
        return None
    frames = read_item_rows(file, settings.item_source(source), settings.events, tally := Tally(None))
    tally.require_mostly_usable()
    if losses := tally.losses():
        print(printable(f"{file}: {losses}"), file=sys.stderr)
    return frames
