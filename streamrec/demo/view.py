"""The live terminal view. All text goes through `printable` into `Text`, so none of it is markup or control codes."""

import time
from collections.abc import Callable

from rich import box
from rich.console import Console, ConsoleOptions, Group, RenderableType, RenderResult
from rich.padding import Padding
from rich.panel import Panel
from rich.progress_bar import ProgressBar
from rich.spinner import Spinner
from rich.table import Column, Table
from rich.text import Text

from streamrec.demo.display_state import SECOND_SLOT, DisplayState, FollowedEvent, FollowedList, counted

_WIDEST = 120
_LINES_BESIDE_LIST, _LINES_OF_SECOND_SLOT = 12, 3
_SHORTEST_LIST, _LONGEST_LIST = 3, 20
_SLOW_STEP_SECONDS = 3


class View:
    def __init__(self, display: DisplayState, printable: Callable[[object], str]) -> None:
        self._display, self._printable = display, printable
        self._spinner = Spinner("dots", style="cyan")

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        room = console.height - _LINES_BESIDE_LIST
        second_slot = room - _LINES_OF_SECOND_SLOT >= _SHORTEST_LIST + 2
        rows = max(_SHORTEST_LIST, min(_LONGEST_LIST, room - second_slot * _LINES_OF_SECOND_SLOT))
        heading = Text.assemble(("streamrec demo", "bold cyan"), "  ", self._text(self._display.label, "yellow"))
        heading.no_wrap, heading.overflow = True, "ellipsis"
        body = self._stream(rows, second_slot) if self._display.streaming else self._steps()
        yield from console.render(Group(heading, body), options.update_width(min(options.max_width, _WIDEST)))

    def _text(self, value: object, style: str = "") -> Text:
        return Text(self._printable(value), style, no_wrap=True, overflow="ellipsis")

    def _steps(self) -> RenderableType:
        steps, seconds = self._display.steps[:], time.monotonic() - self._display.step_started
        table = Table.grid(Column(width=1), Column(), padding=(0, 1))
        for step in steps[:-1]:
            table.add_row(Text("✓", "green"), self._text(step.name))
        for step in steps[-1:]:
            table.add_row(self._spinner, self._text(step.name, "bold"))
            detail = self._text(f"{seconds:.0f} s  {step.detail}", "dim")
            table.add_row("", _side_by_side(_bar(step.fraction, 24), detail))
            if step.note and seconds > _SLOW_STEP_SECONDS:
                table.add_row("", Text(step.note, "dim"))
        footer = Text("Everything runs on this machine, and its data is thrown away. Ctrl-C stops.", "dim")
        return Group(Padding(table, 1), footer)

    def _stream(self, rows: int, second_slot: bool) -> RenderableType:
        display = self._display
        lists = display.lists[-2:]
        origin = f"{lists[-1].source}, model {lists[-1].version or 'none'}" if lists else "none yet"
        panels = Table.grid(Column(ratio=11), Column(ratio=9), expand=True)
        panels.add_row(
            _panel(self._events(display.events[-rows:]), self._text(f"Events in: {display.user}"), "blue", rows),
            _panel(self._list(lists, rows), Text(f"List out: {origin}"), "green", rows),
        )
        again = self._text("  ·  ".join(map(display.title, display.again)) or "Nothing yet.")
        second = _panel(again, Text(f"Second slot out: {SECOND_SLOT}"), "green", 1)
        return Group(
            panels,
            *[second] * second_slot,
            _panel(self._system(), Text("Kafka → worker → Postgres → Kafka"), "bright_black", 5),
        )

    def _events(self, events: list[FollowedEvent]) -> Table:
        table = Table.grid(Column(max_width=9), Column(ratio=1), Column(), padding=(0, 1), expand=True)
        for age, event in enumerate(reversed(events)):
            style = "dim" if event.imported else "" if age else "bold"
            aside = (
                Text("earlier", "dim") if event.imported else Text(f"was #{event.place}" * bool(event.place), "green")
            )
            table.add_row(self._text(event.kind, "blue"), self._text(self._display.title(event.item), style), aside)
        return table

    def _list(self, lists: list[FollowedList], rows: int) -> RenderableType:
        if not lists or not lists[-1].items:
            return Text("No item qualifies." if lists else "A new user: their first event brings a list.", "dim")
        before = {item: place for place, item in enumerate(lists[0].items, 1)}
        columns = Column(width=2, justify="right"), Column(ratio=1), Column(width=3, justify="right")
        table = Table.grid(*columns, padding=(0, 1), expand=True)
        for place, item in enumerate(lists[-1].items[:rows], 1):
            title = self._text(self._display.title(item), "" if item in before else "bold green")
            table.add_row(Text(str(place), "dim"), title, _movement(before.get(item), place))
        return table

    def _system(self) -> Table:
        display = self._display
        table = Table.grid(Column(style="dim", width=13), Column(no_wrap=True), padding=(0, 1))
        sent = Text(f"{counted(display.sent, 'event')} sent")
        table.add_row("stream", _side_by_side(_bar(display.fraction, 20), sent))
        table.add_row("lists read", f"{display.lists_read:,}, for {counted(display.users, 'user')}")
        table.add_row("event to list", display.delay)
        if display.versions:
            spread = f"ranks {display.users_on_newest:,} of {counted(display.users, 'list')}"
            table.add_row("model", Text.assemble((f"version {display.versions[-1]}", "bold"), " ", spread))
        else:
            table.add_row("model", "none, so lists are trending")
        if retrain := display.retrain:
            table.add_row("retrain", _side_by_side(self._spinner, self._text(retrain.detail, "yellow")))
        elif display.versions[1:]:
            table.add_row("retrain", Text(f"✓ version {display.versions[-1]} swapped in", "bold green"))
        else:
            table.add_row("retrain", Text("idle", "dim"))
        return table


def _panel(body: RenderableType, title: Text, colour: str, rows: int) -> Panel:
    return Panel(body, box.ROUNDED, title=title, title_align="left", border_style=colour, height=rows + 2)


def _bar(fraction: float, width: int) -> ProgressBar:
    return ProgressBar(1, fraction, width, complete_style="cyan", finished_style="green")


def _side_by_side(*parts: RenderableType) -> Table:
    row = Table.grid(padding=(0, 1))
    row.add_row(*parts)
    return row


def _movement(before: int | None, place: int) -> Text:
    if before is None:
        return Text("new", "bold green")
    if before > place:
        return Text(f"▲{before - place}", "green")
    return Text(f"▼{place - before}" * (before < place), "dim")
