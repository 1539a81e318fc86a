"""Small files in the shapes that other systems export. Each folder of cases/ has an input, and what it means."""

from pathlib import Path

import pytest

from streamrec.errors import StreamrecError
from streamrec.events.files.reader import as_records, read_events
from streamrec.settings import load_settings
from streamrec.settings.sources import Source
from tests.events.records import SETTINGS, read

CASES = Path(__file__).with_name("cases")


@pytest.mark.parametrize("case", sorted(CASES.glob("*/expected.jsonl")), ids=lambda path: path.parent.name)
def test_export_gives_its_events(case):
    [path], settings = case.parent.glob("input*"), case.with_name("source.toml")
    source = load_settings(settings).source("case") if settings.exists() else Source()
    [chunk] = read_events(path, source, SETTINGS)
    assert chunk.rejected == []
    assert chunk.rows.equals(read(case)[0])
    assert sum(len(sent.records) for sent in as_records(path, source, SETTINGS)) == len(chunk.rows)


def test_file_of_zeros_is_refused():
    with pytest.raises(StreamrecError, match=r"value = \[\]"):
        read(CASES / "every-value-is-zero/input.csv")
