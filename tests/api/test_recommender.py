import re
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

from streamrec import api
from streamrec.api import LostRowsWarning, NotFoundError, Recommender, Settings, StreamrecError
from tests import logs

SMALL = {"model": {"factors": 8, "sweeps": 5}}
CLICKS = logs.clicks(800)
LATER = logs.START + 1000


def train(events=CLICKS, tables=None, **options):
    return Recommender.train(pl.DataFrame(events), settings=Settings.model_validate(SMALL | (tables or {})), **options)


def genres(picks):
    return {int(item[1:]) % logs.GENRES for item in picks["item_id"]}


@pytest.fixture(scope="module")
def trained():
    return train()


def test_the_documented_examples_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    page = (Path(__file__).parents[2] / "docs/python.md").read_text("utf-8")
    names = {}
    for example in re.findall(r"```python\n(.*?)```", page, re.DOTALL):
        exec(example, names)
    assert isinstance(names["shop"], Recommender)


def test_lists_follow_the_planted_tastes(trained):
    picks = trained.recommend("u1")
    assert len(picks) == 20 and set(picks["source"]) == {"personal"}
    assert genres(picks[:3]) == {1}
    assert not logs.items_had(CLICKS)["u1"] & set(picks["item_id"])
    assert genres(trained.recommend(history=["i2", "i5", "i8"], count=3)) == {2}
    assert genres(trained.similar("i3", count=3)) == {0}


def test_a_stranger_and_an_empty_history_get_the_trending_list(trained):
    assert set(trained.recommend()["source"]) == {"trending"}
    assert_frame_equal(trained.recommend("nobody"), trained.recommend())
    assert_frame_equal(trained.recommend(history=[]), trained.recommend())


def test_explanations_add_up_to_the_list(trained):
    explained = trained.explain("u1")
    assert_frame_equal(explained.select("item_id", "score"), trained.recommend("u1").select("item_id", "score"))
    for row in explained.iter_rows(named=True):
        assert sum(part["contribution"] for part in row["signals"]) == pytest.approx(row["score"], abs=1e-4)
    assert set() < {cause["item_id"] for cause in explained["because"][0]} <= logs.items_had(CLICKS)["u1"]


def test_a_file_gives_what_its_frame_gives(trained, tmp_path):
    pl.DataFrame(CLICKS).write_csv(tmp_path / "clicks.csv")
    from_file = Recommender.train(str(tmp_path / "clicks.csv"), settings=trained.settings)
    assert_frame_equal(from_file.recommend("u1"), trained.recommend("u1"))


def test_added_events_count_at_once_and_only_once():
    recommender = train()
    added = pl.DataFrame([logs.click("ana", item, timestamp=LATER) for item in ("i2", "i5", "i5", "i8", "fresh")])
    assert recommender.add(added) == 5
    picks = recommender.recommend("ana")
    assert genres(picks[:3]) == {2} and not set(added["item_id"]) & set(picks["item_id"])
    assert (recommender.add(added), recommender.add(pl.DataFrame(CLICKS))) == (0, 0)
    assert_frame_equal(recommender.recommend("ana"), picks)


def test_a_new_item_trends_at_once_and_has_neighbours_after_a_retrain():
    recommender = train()
    recommender.recommend()
    recommender.add(pl.DataFrame([logs.click(f"u{user}", "hit") for user in range(40)]))
    assert recommender.recommend()["item_id"][0] == "hit"
    assert recommender.similar("hit", count=5)["item_id"].equals(recommender.recommend(count=6)["item_id"][1:])
    recommender.retrain()
    assert not recommender.similar("hit", count=5)["item_id"].equals(recommender.recommend(count=6)["item_id"][1:])
    assert len(recommender.similar("hit")) == 20 and recommender.report["events"] == len(CLICKS) + 40


def test_titles_show_and_withdrawn_items_do_not():
    recommender = train(items=pl.DataFrame({"item_id": [f"i{n}" for n in range(90)], "title": "A title"}))
    best = recommender.recommend("u1")["item_id"][0]
    recommender.update_items(pl.DataFrame({"item_id": [best], "available": [False]}))
    assert best not in recommender.recommend("u1")["item_id"]
    assert best not in recommender.similar("i1", count=500)["item_id"]
    recommender.update_items(pl.DataFrame({"item_id": [best], "available": [True]}))
    assert recommender.recommend("u1").row(0)[:2] == (best, "A title")


def test_a_bot_is_left_out_and_gets_trending_items():
    crawl = [logs.click("bot", f"page{n}", timestamp=LATER + n, event_id=str(n)) for n in range(60)]
    recommender = train(CLICKS + crawl, {"events": {"max_items_per_user": 50}})
    assert recommender.report["events"] == len(CLICKS)
    assert_frame_equal(recommender.recommend("bot"), recommender.recommend())


def test_a_tiny_untimed_log_with_numbers_for_ids():
    recommender = train({"user_id": [1, 1, 2], "item_id": [7, 8, 7]})
    assert recommender.recommend(2)["item_id"].to_list() == ["8"]
    assert recommender.recommend(history=[7])["item_id"].to_list() == ["8"]
    assert recommender.recommend(1).is_empty() and recommender.explain(1).is_empty()


def test_an_id_is_the_same_as_text_integer_or_float():
    recommender = train({"user_id": [31.0, 31.0, 2.0], "item_id": [7, 8, 7]})
    for two, seven in [(2.0, 7.0), ("2", "7"), (np.float64(2), np.int32(7))]:
        assert recommender.recommend(two)["item_id"].to_list() == ["8"]
        assert recommender.recommend(history=np.array([seven]))["item_id"].to_list() == ["8"]
    assert recommender.recommend(31.0).is_empty()


@pytest.mark.parametrize(
    ("spoilt", "cause"),
    [
        ({"type": "view"}, 'type without a weight: "view"'),
        ({"user_id": None}, "no user"),
        ({"value": -1}, "value .* is not between"),
    ],
)
def test_losing_most_rows_is_an_error_and_losing_some_is_reported(spoilt, cause):
    def rows(good, bad):
        click = {"user_id": "ana", "item_id": "i1", "type": "click", "value": 1}
        return pl.DataFrame([click] * good + [click | spoilt] * bad, infer_schema_length=None)

    with pytest.raises(StreamrecError, match=f"648 of 720 rows .*{cause}"):
        train(rows(72, 648))
    recommender = train({"user_id": [1, 1, 2], "item_id": [7, 8, 7]})
    with pytest.raises(StreamrecError, match="2 of 3 rows"):
        recommender.add(rows(1, 2))
    with pytest.raises(NotFoundError, match="no event names"):
        recommender.similar("i1")
    with pytest.warns(LostRowsWarning, match=f"1 of 3 rows .*{cause}") as caught:
        assert recommender.add(rows(2, 1)) == 2
    assert caught[0].filename == __file__
    assert (recommender.outcomes["valid"], recommender.outcomes.total()) == (2, 3)


def test_guests_may_be_most_rows_and_are_reported():
    with pytest.warns(LostRowsWarning, match="4 of 7 rows .*no user"):
        recommender = train({"user_id": ["a", "a", "b", *["undefined"] * 4], "item_id": [7, 8, 7, 9, 9, 9, 9]})
    assert recommender.recommend("b")["item_id"].to_list() == ["8"]


def test_frames_of_items_have_attributes_sources_and_limits():
    stock = {"kind": "items", "item_id": "sku", "available": "count"}
    items = pl.DataFrame({"item_id": [7, 8, 9], "price": [1.5, 20, 3]})
    recommender = train({"user_id": [1, 1, 2], "item_id": [7, 8, 7]}, {"sources": {"stock": stock}}, items=items)
    recommender.update_items(pl.DataFrame({"sku": [7, 9], "count": [0, 4]}), source="stock")
    with pytest.warns(LostRowsWarning, match="item 8: the item would have more than 200"):
        recommender.update_items(pl.DataFrame({"item_id": 8} | {f"a{n}": n for n in range(200)}))
    assert recommender.recommend(where={"price": {"max": 5}})["item_id"].to_list() == ["9"]


def test_a_bad_item_costs_only_itself():
    recommender = train({"user_id": [1, 1, 2], "item_id": [7, 8, 7]})
    with pytest.warns(LostRowsWarning):
        recommender.update_items(pl.DataFrame({"item_id": [8, None], "title": "Eight"}))
    assert recommender.rejected == [(2, "item_id is missing")]
    assert recommender.recommend(2)["title"].to_list() == ["Eight"]


def test_an_event_id_counts_once_for_each_user_and_item_across_calls(tmp_path):
    recommender = train({"user_id": [1, 1, 2], "item_id": [7, 8, 7]})
    order = pl.DataFrame({"user_id": "ana", "item_id": ["a", "b", "b"], "event_id": "o1", "timestamp": LATER})
    assert recommender.add(order) == 2
    assert recommender.add(order.with_columns(timestamp=LATER + 5)) == recommender.add(order.drop("timestamp")) == 0
    assert recommender.add(order.with_columns(event_id=pl.lit("o2"))) == 2
    assert recommender.add(order.clear()) == 0
    (bare := order.select("user_id", "item_id")).write_csv(path := tmp_path / "bare.csv")
    assert [recommender.add(rows) for rows in (bare, bare, path, path)] == [3, 3, 3, 0]


def test_a_refused_model_changes_nothing_unless_forced(monkeypatch):
    recommender, build = train(), api.build_candidate
    recommender.add(pl.DataFrame([logs.click("ana", "i1")]))
    monkeypatch.setattr(api, "build_candidate", lambda *given: build(*given)._replace(refusal="worse"))
    with pytest.raises(StreamrecError, match="did not pass its check: worse"):
        recommender.retrain()
    assert recommender.report["events"] == len(CLICKS)
    recommender.retrain(force=True)
    assert recommender.report["events"] == len(CLICKS) + 1


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda r: r.recommend("u1", history=["i1"]), "either a user, or a history"),
        (lambda r: r.recommend(history="i1"), "a list of item ids"),
        (lambda r: r.recommend(history=["i1", "typo"]), "no event names the item typo"),
        (lambda r: r.recommend("u1", count=0), "count must be"),
        (lambda r: r.similar("typo"), "no event names the item typo"),
        (lambda r: r.add([{"user_id": "a"}]), "a path or a Polars DataFrame"),
        (lambda r: r.add(pl.DataFrame({"user_id": ["a"]})), "the frame.*item_id"),
        (lambda r: r.add("absent.csv"), "absent.csv"),
        (lambda r: r.add(pl.DataFrame(CLICKS), source="shop"), r"no \[sources.shop\]"),
        (
            lambda r: r.update_items(pl.DataFrame({"item_id": ["i1"], "available": ["perhaps"]})),
            "neither true, false nor a count",
        ),
        (lambda r: r.recommend(["u1"]), "user id is neither text nor a number"),
        (lambda r: r.recommend("u1", count=2.5), "count must be"),
        (lambda r: r.add(pl.Series(["u1"])), "cannot read the polars"),
        (lambda r: train([logs.click("a", "b", type="dislike")]), "too little data"),
    ],
)
def test_a_mistake_is_named(trained, mistake, message):
    with pytest.raises(StreamrecError, match=message):
        mistake(trained)
