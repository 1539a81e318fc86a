import json
from collections import Counter

import polars as pl
import pytest

from streamrec.events.batch import EVENT_COLUMNS, Decoded
from streamrec.events.files.reader import read_events
from streamrec.events.topics.decoder import EventDecoder
from streamrec.settings.sources import Source
from tests.events.records import NOW, SETTINGS, as_messages
from tests.events.ways import save


@pytest.fixture
def load(way, tmp_path):
    """Reads rows through a source, in the test's `way`."""

    def load(rows, settings=SETTINGS, **source):
        if way.startswith("topic"):
            deserialize = (lambda message: json.loads(message.value())) if way == "topic of dicts" else None
            return EventDecoder(Source(**source), settings, deserialize).decode(as_messages(rows), "topic", NOW)
        whole = Decoded(pl.DataFrame(schema=EVENT_COLUMNS), [], Counter())
        for chunk in read_events(save(tmp_path / f"rows.{way}", rows), Source(**source), settings):
            whole.extend(chunk)
        return whole

    return load
