import pytest

from streamrec.errors import StreamrecError
from streamrec.events.terms import NO_USER, NO_WEIGHT
from streamrec.settings.sources import Source
from streamrec.training.log import load_log
from tests.events.records import SETTINGS


def load(tmp_path, *lines):
    (path := tmp_path / "log.csv").write_text("\n".join(lines))
    return load_log(path, Source(), SETTINGS)


def test_log_is_counted_as_an_import_would_count_it(tmp_path):
    log = load(
        tmp_path,
        "user_id,item_id,type,timestamp,event_id,value,played_ms",
        *["b,y,like,2025-01-03,e1,2,"] * 2,
        *["a,y,click,2025-01-02,,,"] * 2,
        "a,x,listen,2025-01-01,e1,,500",
        "b,x,dislike,2025-01-04,,,",
        *["c,z,share,2025-01-01,,,", ",z,click,2025-01-01,,,", "c,z,click,never,,,"],
    )
    assert (log.user_ids, log.item_ids) == (["a", "b"], ["x", "y"])
    assert log.events.user.tolist() == [0, 0, 0, 1, 1]
    assert log.events.item.tolist() == [0, 1, 1, 1, 0]
    assert log.events.strength.tolist() == [0, 1000, 1000, 6000, -5000]
    assert log.value.tolist() == [1, 1, 1, 2, 1]
    assert (log.rejected, log.dropped, log.timed) == (1, {NO_USER: 1, NO_WEIGHT: 1}, True)


def test_file_without_times_keeps_its_order(tmp_path):
    log = load(tmp_path, "user_id,item_id", "b,x", "a,x", "b,x")
    assert (log.events.user.tolist(), log.events.time.tolist()) == ([0, 1, 0], [0, 10**6, 2 * 10**6])
    assert not log.timed


@pytest.mark.parametrize(
    ("rows", "cause"),
    [([], "no events"), (["a,x,share"], "1 dropped .type without a weight"), (["a,,click"], "line 2: item_id")],
)
def test_log_with_nothing_to_use_is_explained(tmp_path, rows, cause):
    with pytest.raises(StreamrecError, match=cause):
        load(tmp_path, "user_id,item_id,type", *rows)
