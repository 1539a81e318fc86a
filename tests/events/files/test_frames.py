"""Frames of other libraries hold the same events as a file."""

import sys
from datetime import UTC, datetime
from decimal import Decimal

import numpy as np
import polars as pl
import pytest

from streamrec.events.files.frames import as_file
from tests.events.records import NOON, decode, event, read

pd, pa = pytest.importorskip("pandas"), pytest.importorskip("pyarrow")

WHEN = datetime.fromtimestamp(NOON / 1e6, UTC)
ROWS = [event(user_id=user, type="like", timestamp=WHEN, value=1.5, played_ms=40_000) for user in (1, 2, 3)]


def events_of(frame, **source):
    with as_file(frame) as path:
        return read(path, **source)


def pandas_with(**columns):
    return pd.DataFrame(ROWS).assign(**columns)


@pytest.mark.parametrize(
    "make",
    [
        lambda: pa.Table.from_pylist(ROWS),
        lambda: pa.Table.from_pylist(ROWS).to_reader(2),
        lambda: pa.RecordBatch.from_pylist(ROWS),
        lambda: pd.DataFrame(ROWS),
        lambda: pd.DataFrame(ROWS, dtype=object),
        lambda: pd.DataFrame(ROWS).set_index(["user_id", "timestamp"]),
        lambda: pd.DataFrame(ROWS).set_index("item_id", drop=False),
        lambda: pd.DataFrame(ROWS).astype("category"),
        lambda: pd.DataFrame(ROWS).convert_dtypes(),
        lambda: pd.DataFrame(ROWS).convert_dtypes(dtype_backend="pyarrow"),
        lambda: pandas_with(user_id=[np.int64(1), "2", 3.0], value=Decimal("1.50")),
        lambda: pandas_with(timestamp=pd.Timestamp(WHEN).tz_convert("Asia/Tokyo")),
        lambda: pandas_with(timestamp=np.datetime64(NOON // 10**6, "s"), played_ms=pd.Timedelta(seconds=40)),
        lambda: pandas_with(unread=[object(), 1j, {1}], month=pd.Period("2025-03"), band=pd.cut([1, 2, 3], 2)),
    ],
)
def test_frame_gives_the_events_of_its_rows(make):
    rows, rejected = events_of(make())
    assert rejected == {}
    assert rows.equals(decode(*(row | {"timestamp": NOON} for row in ROWS)).rows)


@pytest.mark.parametrize("kind", [None, object, "Int64", "category"])
def test_gap_in_pandas_is_no_value(monkeypatch, kind):
    frame = pandas_with(user_id=pd.Series([1, None, 3], dtype=kind), timestamp=[WHEN, WHEN, pd.NaT])
    monkeypatch.setitem(sys.modules, "pyarrow", None)
    rows, rejected = events_of(frame)
    assert (rows.select("user_id", "time").rows(), rejected) == ([("1", NOON), ("3", NOON)], {})


def test_pandas_cells_may_be_lists_and_dicts():
    orders = [{"who": {"id": 1}, "lines": [{"sku": 7}, {"sku": "8A", "n": 2}]}, {"who": {"id": 2}, "lines": []}]
    for frame in (pd.DataFrame(orders), pl.DataFrame(orders, strict=False).to_pandas()):
        rows, _ = events_of(frame, each="lines", user_id="who.id", item_id="each:sku")
        assert rows.select("user_id", "item_id").rows() == [("1", "7"), ("1", "8A")]
