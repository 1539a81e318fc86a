"""The `streamrec` command. Commands import what they need lazily, which keeps `--help` quick."""

import atexit
import gc
import io
import sys
from collections.abc import Callable

import typer

from streamrec.cli import admin, backtest, compare, data, demo, export, local, models, queries, report, services, setup
from streamrec.cli.terminal import describe_os_error, printable
from streamrec.errors import StreamrecError

_PANELS: dict[str, list[Callable[..., None]]] = {
    "Try it": [demo.demo, local.local],
    "Set up and run": [setup.migrate, setup.check, services.worker, services.scheduler, services.serve, services.run],
    "Data": [data.import_, data.send, data.tail],
    "Look": [queries.status, report.report, queries.recommend, queries.similar, queries.together],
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
app.add_typer(export.app, name="export", rich_help_panel="Data")


def main() -> None:
    # Imports and batches make many objects and little garbage. At exit, none is worth collecting.
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # for characters that the terminal's encoding lacks
    try:
        app(prog_name="streamrec")
    except StreamrecError as error:
        _fail(str(error), error.exit_code)
    except OSError as error:
        _fail(describe_os_error(error))
    except UnicodeEncodeError as error:
        if "surrogates" not in error.reason:  # how Python holds an argument's stray bytes
            raise
        _fail("an argument is not valid UTF-8 text; check the terminal's encoding")
    except MemoryError:
        _fail("out of memory")


def _fail(cause: str, exit_code: int = 1) -> None:
    try:
        print(end="", flush=True)
    except OSError:
        sys.stdout = None  # or the output that cannot be written would be reported again at exit
    print(f"streamrec: {printable(cause)}", file=sys.stderr)
    sys.exit(exit_code)
