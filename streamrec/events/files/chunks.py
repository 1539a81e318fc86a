"""What the readers of events and of items do alike with the rows of one part."""

import polars as pl

from streamrec.events.batch import FileChunk
from streamrec.events.fields.elements import Expanded
from streamrec.events.fields.verdicts import printable
from streamrec.events.files.base import RawChunk
from streamrec.events.files.delimited import CsvFile
from streamrec.events.files.parts import Part
from streamrec.events.terms import Rejection
from streamrec.settings.events import DEFAULT_MISSING, EventSettings

MAX_REJECTED_TEXT = 2000
CSV_MISSING = ("NA", "N/A")


def settings_for(part: Part, settings: EventSettings) -> EventSettings:
    """In CSV, more ids stand for none, unless the settings list them."""
    if isinstance(part.file, CsvFile) and "missing" not in settings.model_fields_set:
        return settings.model_copy(update={"missing": DEFAULT_MISSING + CSV_MISSING})
    return settings


def file_chunk(part: Part, raw: RawChunk, rows: Expanded, valid: pl.DataFrame) -> FileChunk:
    """The valid rows, with the line and text of each rejected one."""
    status = rows.table.status
    rejected = status.rejected
    records = [int(rows.record[row]) for row, _ in rejected]
    distinct = sorted(set(records))
    texts = dict(zip(distinct, raw.texts_of(distinct) if distinct else [], strict=True))
    label = printable(part.label, 120)
    by_line = [
        Rejection(int(raw.lines[record]), label + rows.explain(*rejection))
        for record, rejection in zip(records, rejected, strict=True)
    ]
    texts = {record: text[:MAX_REJECTED_TEXT] for record, text in texts.items()}
    shown, types = [texts[record] for record in records], status.dropped_types
    return FileChunk(valid, by_line, status.dropped, raw.fraction, shown, status.placeholders, dropped_types=types)
