"""The `streamrec` command. Each command imports what it needs when it runs, which keeps `--help` quick."""

import sys
from collections.abc import Callable

import typer

from streamrec.cli import admin, backtest, compare, data, demo, local, models, queries, services, setup
from streamrec.cli.terminal import printable
from streamrec.errors import StreamrecError

_PANELS: dict[str, list[Callable[..., None]]] = {
    "Try it": [demo.demo, local.local],
    "Set up and run": [setup.migrate, setup.check, services.worker, services.scheduler, services.serve, services.run],
    "Data": [data.import_, data.send, data.tail],
    "Look": [queries.status, queries.recommend, queries.similar],
    "Models": [models.retrain, models.models, models.rollback, models.unpin],
    "Judge a log, with no servers": [backtest.backtest, compare.compare],
    "Upkeep": [admin.verify, admin.erase, admin.rebuild, admin.accept_gap],
}

app = typer.Typer(
    help="A streaming recommender: events in from Kafka, fresh top-k lists out.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
for _panel, _commands in _PANELS.items():
    for _command in _commands:
        app.command(_command.__name__.rstrip("_").replace("_", "-"), rich_help_panel=_panel)(_command)


def main() -> None:
    try:
        app(prog_name="streamrec")
    except StreamrecError as error:
        print(f"streamrec: {printable(error)}", file=sys.stderr)
        sys.exit(error.exit_code)
