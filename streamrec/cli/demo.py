"""`streamrec demo`"""

import sys
from contextlib import nullcontext
from pathlib import Path
from typing import Annotated

import typer
lazy from rich.console import Console
lazy from rich.live import Live

from streamrec.cli.terminal import ConfigOption, SourceOption, interrupt_once, printable, read_settings
from streamrec.errors import StreamrecError
lazy from streamrec.demo import recording, run, scenario, summary  # slow, so after the first frame
lazy from streamrec.demo.display_state import DisplayState
lazy from streamrec.demo.view import View
lazy from streamrec.settings import Settings

_INTERRUPTED = 130


def demo(
    events: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Play this log: CSV, TSV, JSON Lines or Parquet.")
    ] = None,
    items: Annotated[Path | None, typer.Option(metavar="FILE", help="Titles for it: item_id and title.")] = None,
    source: SourceOption = None,
    seconds: Annotated[int, typer.Option(min=1, max=600, help="How long events stream.")] = 30,
    config: ConfigOption = None,
) -> None:
    """Watch one user's list change, on throw-away Kafka and Postgres. Simulates listeners unless given a log."""
    if sys.platform == "win32":
        raise StreamrecError("the demo's servers need Linux or macOS; on Windows, use WSL")
    if events is None and (items or source):
        raise StreamrecError("--items and --source describe a log; name one with --events")
    interrupt_once()
    console = Console()
    live = console.is_interactive and sys.stdout.isatty()
    display = DisplayState() if live else DisplayState(log=lambda line: print(printable(line), flush=True))
    view = View(display, printable)
    try:
        with Live(view, console=console, transient=True, refresh_per_second=8) if live else nullcontext():
            display.begin(f"Reading {events.name}" if events else "Simulating listeners")
            # Settings left in the environment are about the user's own data, and would spoil the simulation.
            settings = read_settings(config) if events or config else Settings.model_validate({})
            if events:
                chosen = recording.recorded(events, items, source, settings, seconds, display.progress)
            else:
                chosen = scenario.simulated(settings.events, seconds)
            run.run_demo(chosen, settings, seconds, display)
    except KeyboardInterrupt:
        raise StreamrecError("interrupted; the demo has stopped all that it started", exit_code=_INTERRUPTED) from None
    if live:
        console.print(view)
    options = [*(["--source", source] if source else []), *(["--config", str(config)] if config else [])]
    summaries = {"Measured here": summary.measurements(display), "Try next": summary.next_steps(display, options)}
    if display.outcome:
        summaries["Personal lists against a trending holdout, on SIMULATED listeners"] = display.outcome
    for title, rows in summaries.items():
        console.print(f"\n{title}", style="bold")
        width = max(len(name) for name, _ in rows)
        print(*(printable(f"  {name:{width}}  {text}") for name, text in rows), sep="\n")
