"""Checks that a file has the columns that its source expects, before any row is counted."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache
from itertools import chain
from typing import NoReturn

import polars as pl
from msgspec import UNSET

from streamrec.errors import StreamrecError
from streamrec.events.fields import lookalikes
from streamrec.events.fields.cells import Cells, typed
from streamrec.events.fields.dates import DateOrder, orders_shown, usual_order
from streamrec.events.fields.elements import expand, fields_of
from streamrec.events.fields.mapping import Table, field_cells, paths_read
from streamrec.events.fields.paths import find_name, normal_name
from streamrec.events.fields.times import date_parts
from streamrec.events.fields.verdicts import printable, quoted
from streamrec.events.files import base
from streamrec.events.files.parts import Part, Parts
from streamrec.settings.sources import EACH_PREFIX, WINDOW_FIELDS, Join, Source

CORE_FIELDS = ("user_id", "item_id", "type", "timestamp")
_JSON_FORMS = "JSON must be UTF-8, with one object on each line, or one array of objects"


def _refuse_columns(part: Part, paths: Sequence[str], advice: str) -> NoReturn:
    names = ", ".join(filter(None, part.names))
    if not names:
        hint = "" if part.has_fixed_columns else f"; {_JSON_FORMS}"
        raise StreamrecError(f"{part.path} is empty, or has no readable row{hint}")
    if names.startswith(("{", "[")) and part.has_fixed_columns:
        advice += f"; {_JSON_FORMS}"
    if "\0" in names or "\ufffd" in names:
        raise StreamrecError(f"{part.path} is not Parquet or UTF-8 text; save it as UTF-8, or set encoding in a source")
    raise StreamrecError(f"{part.path} has no column {' or '.join(paths)}, only {printable(names, 200)}; {advice}")


class ColumnCheck:
    """Raises StreamrecError for an input that lacks a column, or has one that would wrongly go unread."""

    def __init__(self, parts: Parts, source: Source) -> None:
        self._parts, self._source = parts, source
        self._read = set(
            map(normal_name, (*paths_read(source), *source.paths(*source.fields), *source.only, *source.ignore))
        )
        self._found: set[str] = set()  # paths that have a value somewhere in the input
        self._searched = False
        defaults = [(lookalikes.TIME, source.timestamp), (lookalikes.TYPE, source.type)]
        self._unnamed = [wanted for wanted, named in defaults if named is None and source.paths(wanted.field)]

    def check_part(self, part: Part) -> None:
        for choices, advice in self._requirements(part):
            if not any(all(self._has(part, path) for path in paths) for paths in choices):
                _refuse_columns(part, [" and ".join(paths) for paths in choices], advice)
        self._refuse_look_alikes(part, part.names, part.sample)

    def check_chunk(self, part: Part, table: Table) -> None:
        """Looks at what a file's first rows do not show: the fields of elements, and JSON keys that come later."""
        if self._unnamed and (elements := table.columns.get(EACH_PREFIX)) is not None:
            samples = fields_of(elements[: base.SAMPLE_ROWS])
            self._refuse_look_alikes(part, samples, samples.__getitem__)
        late = [name for name in table.other_names if name not in part.names and lookalikes.is_type_name(name)]
        self._refuse_look_alikes(part, late, lambda _: [lookalikes.UNSEEN])

    def _requirements(self, part: Part) -> Iterator[tuple[Sequence[Sequence[str]], str]]:
        """For each field that must be there: its choices, each of which needs all its paths, and what to advise."""
        source = self._source
        # A named column that is absent is a mistake, but a JSON field may be one that few lines have.
        for field in source.fields:
            if field == "attributes" or not (part.has_fixed_columns or field in (*CORE_FIELDS, "value", "available")):
                continue
            if field not in source.constants and (field in ("user_id", "item_id") or getattr(source, field)):
                advice = f"set {field} in a [sources.NAME] table"
                advice += ' with kind = "items"' if source.kind == "items" else ""
                advice += ", or constants.user_id if all rows are one person's" if field == "user_id" else ""
                advice += ', or kind = "items" for a catalogue' if field == "user_id" else ""
                advice += (
                    f", with each if a row holds a list of {source.kind}" if part.can_nest and not source.each else ""
                )
                choices = [at.join if isinstance(at, Join) else [at] for at in source.choices(field)]
                # A file of nothing but aliases has no items.
                if field != "item_id" or not self._may_hold_aliases(part):
                    yield choices, advice + part.hint
        if part.has_fixed_columns:
            named: dict[str, Iterable[str]] = {
                "only": source.only,
                "ignore": source.ignore,
                "fill_down": source.fill_down,
            }
            named["lists"] = source.lists if source.attributes is None and not part.has("attributes") else ()
            named["each"] = [source.each] if source.each else []
            for alternatives in (source.attributes or {}).values():
                yield [[path] for path in alternatives], "correct the source's attributes"
            for setting, paths in named.items():
                yield from (([[path]], f"correct the source's {setting}") for path in paths)

    def _may_hold_aliases(self, part: Part) -> bool:
        roots = [name for path in self._source.paths("previous_id") for name in (path, path.split(".")[0])]
        return bool(self._source.paths("type") or "type" in self._source.constants) and any(
            find_name(part.names, name) for name in roots
        )

    def _has(self, part: Part, path: str) -> bool:
        in_element = path.startswith(EACH_PREFIX)
        if part.has_fixed_columns and not in_element:
            return part.has(path)
        if not in_element and find_name(part.names, path):
            return True
        if path not in self._found and not self._searched:
            self._search(path)
        # Where no record has a list, nothing shows that a path into its elements is wrong.
        return path in self._found or (in_element and EACH_PREFIX not in self._found and bool(part.names))

    def _search(self, wanted: str) -> None:
        """Notes which paths have a value, reading on until `wanted` does."""
        for raw in self._parts.chunks(paths_read(self._source)):
            for table in chain([raw.table], (rows.table for rows in expand(raw.table, self._source))):
                self._found.update(path for path, cells in table.columns.items() if _any_value(cells))
            if wanted in self._found:
                return
        self._searched = True

    def _refuse_look_alikes(self, part: Part, names: Iterable[str], sample: Callable[[str], list[object]]) -> None:
        unread = [name for name in names if normal_name(name) not in self._read]
        for wanted in self._unnamed if unread else []:
            paths = self._source.paths(wanted.field)
            if any(find_name(part.names, path) for path in paths):
                continue
            if (name := wanted.find(unread, sample)) and not any(map(part.has, paths)):
                raise StreamrecError(f"{part.path} has {wanted.message(name)}")


def _any_value(cells: Cells) -> bool:
    return cells.count() > 0 if isinstance(cells, pl.Series) else any(c is not None and c is not UNSET for c in cells)


def file_date_order(parts: Parts, source: Source) -> DateOrder:
    """Settles ambiguous dates by those in the input that are valid in only one order. Reads it once, if asked."""

    @cache
    def shown() -> set[str]:
        orders = set()
        # Ignored rows tell the order as well as any.
        unfiltered = source.model_copy(update={"only": {}, "ignore": {}})
        fields = [field for field in ("timestamp", *WINDOW_FIELDS) if source.paths(field)]
        for raw in parts.chunks([*source.paths(*fields), *filter(None, [source.each])]):
            for table, _, _ in expand(raw.table, unfiltered):
                for field in fields:
                    text = typed(field_cells(table, source, field), field, table.status).cast(pl.String)
                    orders |= orders_shown(date_parts(text.unique())["date"])
        return orders

    def order_of(example: str) -> str:
        if len(shown()) <= 1 and (order := min(shown(), default=usual_order(example))):
            return order
        raise StreamrecError(
            f"{parts.path} has dates such as {quoted(example)} that read in more than one order, and "
            f"{'its other dates disagree' if shown() else 'no date that tells which'}; "
            'set date_order to "day-first", "month-first" or "year-first" in a [sources.NAME] table'
        )

    return order_of
