"""The `streamrec` command. Each command imports what it needs when it runs, which keeps `--help` quick."""

import sys

import typer

from streamrec.cli.terminal import printable
from streamrec.errors import StreamrecError

app = typer.Typer(
    help="A streaming recommender: events in from Kafka, fresh top-k lists out.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)


def main() -> None:
    try:
        app()
    except StreamrecError as error:
        sys.exit(f"streamrec: {printable(error)}")
