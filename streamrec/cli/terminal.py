"""What commands share: options, settings, and output for people and for programs."""

import errno
import signal
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

import typer
lazy import msgspec
lazy from rich import box
lazy from rich.console import Console
lazy from rich.progress import BarColumn, TaskProgressColumn, TextColumn, TimeElapsedColumn
lazy from rich.progress import Progress as Bar
lazy from rich.table import Column, Table
lazy from rich.text import Text

from streamrec.progress import Progress
lazy from streamrec.services.runtime.deployment import Deployment
lazy from streamrec.settings import Settings, load_settings

ConfigOption = Annotated[
    Path | None, typer.Option("--config", metavar="FILE", help="TOML settings. Default: $STREAMREC_CONFIG.")
]
HtmlOption = Annotated[Path, typer.Option("--html", metavar="FILE", help="Where to write the report.")]
JsonOption = Annotated[bool, typer.Option("--json", help="Print JSON, for programs.")]
SlotOption = Annotated[str | None, typer.Option(metavar="NAME", help="A slot of the settings, in place of `default`.")]
SourceOption = Annotated[
    str | None, typer.Option("--source", metavar="NAME", help="Read the file through this table of the settings.")
]

_CONTROL_CHARACTERS = {code: f"\\x{code:02x}" for code in [*range(32), *range(127, 160)]}


def read_settings(config: Path | None) -> Settings:
    return load_settings(config)


def connect(config: Path | None) -> Deployment:
    return Deployment(read_settings(config))


def printable(value: object) -> str:
    """Format a value with its control characters escaped, so that it cannot send commands to the terminal."""
    return "–" if value is None else str(value).translate(_CONTROL_CHARACTERS)


def describe_os_error(error: OSError) -> str:
    """The cause and the file. A failed write names no file, so a lack of space points at the likely folder."""
    cause = error.strerror or str(error)
    if error.filename:
        return f"{error.filename}: {cause}"
    if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
        return f"cannot write a temporary file or the output: {cause}; TMPDIR says where temporary files go"
    return cause


def print_json(data: object) -> None:
    typer.echo(msgspec.json.encode(data))  # as bytes, because JSON is UTF-8 whatever the terminal's encoding


def print_result(as_json: bool, data: object, sentence: str) -> None:
    """Print `data` as JSON, or else `sentence`."""
    if as_json:
        print_json(data)
    else:
        print(printable(sentence), flush=True)


def duration(seconds: float | None) -> str:
    """Format seconds in the largest unit that gives at least 2, such as "3 h"."""
    if seconds is None:
        return "–"
    unit, size = next(((u, s) for u, s in [("d", 86_400), ("h", 3_600), ("min", 60)] if seconds >= 2 * s), ("s", 1))
    return f"{seconds / size:.0f} {unit}"


def print_table(columns: Sequence[str], rows: Iterable[Sequence[object]], title: str | None = None) -> None:
    headers = [Column(Text(printable(name)), overflow="fold") for name in columns]
    table = Table(*headers, box=box.SIMPLE_HEAD, show_header=any(columns))
    for row in rows:
        table.add_row(*(Text(printable(cell)) for cell in row))
    console = Console(width=None if sys.stdout.isatty() else 200)
    if title:
        console.print(Text(printable(title), style="bold"))
    console.print(table)


@contextmanager
def progress_bar() -> Iterator[Progress]:
    """Yield `report(stage, fraction done)`. Off a terminal, each new stage is one line on standard error."""
    console = Console(stderr=True)
    columns = TextColumn("{task.description}", markup=False), BarColumn(), TaskProgressColumn(), TimeElapsedColumn()
    with Bar(*columns, console=console, transient=True, disable=not console.is_terminal) as bar:
        task = bar.add_task("", total=1)

        def report(stage: str, fraction: float) -> None:
            if not console.is_terminal and stage != bar.tasks[0].description:
                print(printable(stage), file=sys.stderr)
            bar.update(task, description=stage, completed=fraction)

        yield report


def interrupt_once() -> None:
    """Raise `KeyboardInterrupt` at the first SIGINT, SIGTERM or SIGHUP, and ignore later ones during clean-up."""
    requests = [signal.SIGINT, signal.SIGTERM]
    if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # as under nohup
        requests.append(signal.SIGHUP)

    def interrupt(*_: object) -> None:
        for request in requests:
            signal.signal(request, signal.SIG_IGN)
        raise KeyboardInterrupt

    for request in requests:
        signal.signal(request, interrupt)
