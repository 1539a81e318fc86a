import json
from dataclasses import replace

import numpy as np
import pytest

from streamrec.errors import StreamrecError
from streamrec.history.histories import Histories
from streamrec.signals.als import factors as factors_module
from streamrec.signals.als.factors import Factors, recall_of, with_index
from streamrec.signals.als.params import AlsParams
from tests.signals.als.random_logs import histories_of, random_factors, random_log

EXACT = random_factors(3000)


@pytest.fixture(scope="module")
def indexed():
    return with_index(EXACT, random_log(items=3000, events=2000), 20, "index")


@pytest.fixture(scope="module")
def batch():
    histories = random_log(users=300, items=3000, events=1500, seed=1)
    return EXACT.fold_in(histories), histories


class Spy:
    """A graph that counts its queries, and fails every batch that holds the `unreachable` one."""

    def __init__(self, graph, unreachable=None):
        self.graph, self.unreachable, self.queries = graph, unreachable, []
        self.set_ef = graph.set_ef

    def knn_query(self, queries, *arguments, **options):
        self.queries += list(queries)
        if any(np.array_equal(query, self.unreachable) for query in queries):
            raise RuntimeError("Cannot return the results in a contiguous 2D array")
        return self.graph.knn_query(queries, *arguments, **options)


def spied(factors, unreachable=None):
    return factors.served_by(replace(factors.index, graph=Spy(factors.index.graph, unreachable)), {})


@pytest.mark.parametrize("scale", [1, 1e-12])
def test_recall_holds_for_users_it_was_not_tuned_on(indexed, batch, scale):
    (users, histories), watched, unavailable = batch, spied(indexed), np.arange(5000) % 21 == 0
    keys, scores = watched.top(users * scale, 20, histories, unavailable)
    assert len(watched.index.graph.queries) > 280
    assert recall_of(keys, EXACT.top(users, 20, histories, unavailable)[0]) > 0.985
    for user in np.flatnonzero(users.any(axis=1)):
        assert not np.isin(keys[user], [*histories.row(user)["item"], *np.flatnonzero(unavailable)]).any()
        np.testing.assert_allclose(scores[user] / scale, EXACT.items[EXACT.rows_of(keys[user])] @ users[user], 1e-3)


def test_the_scan_takes_over_what_the_graph_cannot_answer(indexed, batch):
    users, histories = batch
    heavy, mostly_withdrawn = histories_of(0, EXACT.keys[:2500]), np.arange(9000) > 90
    for question in (users[:1], 20, heavy), (users, 20, histories, mostly_withdrawn), (users, 21, histories):
        assert np.array_equal(indexed.top(*question)[0], EXACT.top(*question)[0])


def test_one_failing_query_does_not_change_its_neighbours(indexed, batch):
    users, watched = batch[0][:9], spied(indexed)
    expected = watched.top(users, 20)[0]
    expected[4] = EXACT.top(users[4:5], 20)[0]
    assert np.array_equal(spied(indexed, watched.index.graph.queries[4]).top(users, 20)[0], expected)


def test_a_loaded_index_answers_as_the_built_one_did(indexed, batch):
    loaded = Factors.from_arrays(indexed.arrays())
    assert loaded.index and loaded.index_report == json.loads(json.dumps(indexed.index_report))
    assert np.array_equal(loaded.top(batch[0], 20)[0], indexed.top(batch[0], 20)[0])


def test_a_cut_or_foreign_index_is_refused(indexed):
    arrays = indexed.arrays()
    for damaged in (
        arrays | {"index": arrays["index"][:-9]},
        arrays | {"items": arrays["items"][::-1]},
        arrays | {"keys": arrays["keys"] + 1},
    ):
        with pytest.raises(StreamrecError, match="index is damaged"):
            Factors.from_arrays(damaged)


@pytest.mark.parametrize(
    ("retrieval", "index_seconds", "index_is_right", "serves"),
    [
        ("auto", 0.5, True, "index"),
        ("auto", 2, True, "exact"),
        ("auto", 0.5, False, "exact"),
        ("exact", 0.5, True, "exact"),
        ("index", 9, True, "index"),
    ],
)
def test_the_faster_serves_if_its_recall_is_enough(monkeypatch, retrieval, index_seconds, index_is_right, serves):
    def timed_top(factors, users, k, sample):
        keys = factors.served_by(None, {}).top(users, k, sample)[0]
        return (keys + (not index_is_right), index_seconds) if factors.index else (keys, 1)

    monkeypatch.setattr(factors_module, "_timed_top", timed_top)
    chosen = with_index(random_factors(150), random_log(), 5, retrieval)
    assert chosen.index_report["serves"] == serves
    assert ("index" in chosen.arrays()) == (serves == "index")


@pytest.mark.parametrize("items", [1, 3])
@pytest.mark.parametrize("sample", [Histories.empty(0), histories_of(0, [0])])
def test_a_catalogue_smaller_than_a_list(items, sample):
    factors = with_index(random_factors(items, AlsParams(64)), sample, 20, "index")
    keys, _ = Factors.from_arrays(factors.arrays()).top(np.ones((1, 64), np.float32), 20)
    assert sorted(keys[keys >= 0]) == factors.keys.tolist()
