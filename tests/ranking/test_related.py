"""`similar` and `together` on a planted shop, where goods of one aisle are bought with those of the next."""

from dataclasses import replace

import numpy as np
import pytest

from streamrec.catalog.catalog import Catalog
from streamrec.ranking.model import Model
from streamrec.ranking.related import related
from streamrec.ranking.relations import prepare, similar, together
from streamrec.ranking.request import Known, Request, rules_for
from streamrec.settings import Settings
from streamrec.signals.related.groups import Groups
from streamrec.signals.related.overlap import Overlap
from tests import planted
from tests.planted import HOUR, START, events

AISLES, ITEMS, USERS = 20, 400, 3_000
MILK, NEW = 0, 500  # in every basket; in none
KEYS = {str(key): key for key in range(NEW + 2)}
both = pytest.mark.parametrize("relation", [similar, together])


def aisle(keys):
    return np.asarray(keys) % AISLES


def shop_log():
    """Milk, two random items, and one from each of the aisles 2n and 2n + 1. Item 21 always brings 77."""
    rng = np.random.default_rng(0)
    matched = 2 * rng.integers(AISLES // 2, size=(USERS, 1)) + [0, 1] + AISLES * rng.integers(20, size=(USERS, 2))
    baskets = np.hstack([matched, rng.integers(ITEMS, size=(USERS, 2)), np.full((USERS, 1), MILK)])
    baskets[(baskets == 21).any(axis=1), 3] = 77
    users = np.arange(USERS)[:, None]
    return events(users, baskets, START + HOUR * users)


LOG = shop_log()
CATALOG = Catalog(pinned=KEYS).with_items(
    [
        (key, {"aisle": f"a{key % AISLES}", "colour": f"c{key % 7}", "url": f"/{key}", "price": key})
        for key in [*range(ITEMS), NEW]
    ]
)


@pytest.fixture(scope="module")
def model():
    return Model.from_bytes(planted.model_of(LOG, USERS).with_pairs(LOG).to_bytes())


def listed(relation, item, model, catalog=CATALOG, ranking=None, gone=(), **request):
    known = Known(Settings(ranking=ranking or {}), catalog, np.isin(np.arange(NEW + 1), gone), [], START)
    rules = rules_for([Request.of(**request).about(str(item))], KEYS, known)
    lists = related(relation(item, model, catalog), model, None, *rules)
    assert (np.diff(lists.scores[0, : lists.lengths[0]]) <= 0).all()
    return lists.items[0, : lists.lengths[0]].tolist()


def test_similar_items_share_rare_values_with_or_without_a_model(model):
    for each in model, None:
        assert set(aisle(listed(similar, 42, each, limit=5))) == {2}
        assert set(listed(similar, NEW, each, limit=3)) == {80, 220, 360}


def test_title_words_stand_in_for_attributes():
    titles = ["Red mug, large", "red teapot", "MUG (blue)", "red bag", "red hat", None, "", "绿茶", "红茶"]
    catalog = Catalog().with_items([(key, {}) for key in range(9)]).with_titles(list(enumerate(titles)))
    assert listed(similar, 2, None, catalog, limit=1) == [0] and listed(similar, 7, None, catalog, limit=1) == [8]
    assert listed(similar, 2, None, catalog.with_titles([(0, None), (3, "blue bag")]), limit=1) == [3]


def test_together_finds_a_pair_without_attributes_and_is_not_led_by_popularity(model):
    assert listed(together, 21, model, Catalog())[0] == 77
    assert sum(MILK in listed(together, item, model, Catalog(), limit=3) for item in range(1, 100)) < 5


def test_groups_place_an_item_that_is_in_no_basket(model):
    assert Groups.best(model.pairs, CATALOG.text_columns).group[-1] == AISLES
    assert set(aisle(listed(together, NEW, model, limit=3))) == {1}
    assert listed(together, 21, model)[0] == 77


def test_a_model_without_pairs_answers_by_its_factors():
    model = Model.from_bytes(planted.model_of(*planted.tastes()).to_bytes())
    assert model.pairs is None
    assert {key // planted.GENRE for key in listed(together, 65, model, Catalog(), limit=10)} == {2}


@both
def test_the_rules_of_the_slot_and_the_request_are_kept(relation, model):
    ranking = {
        "allow_repeats": "only",
        "where": {"aisle": {"same": False}},
        "max_per": {"aisle": 2},
        "pin": [{"item_id": "199", "position": 2}],
        "reserve": [{"where": {"colour": "c6"}, "count": 4}],
    }
    found = listed(relation, 42, model, ranking=ranking, gone=[3, 23], where={"price": {"max": 200}}, exclude=["43"])
    assert len(set(found)) == 20 and found[1] == 199 and max(found) <= 200 and not {3, 23, 42, 43} & set(found)
    assert 2 not in aisle(found) and np.bincount(aisle(found)).max() <= 2 and sum(key % 7 == 6 for key in found) >= 4


@both
def test_a_list_is_short_only_when_nothing_else_fits(relation, model):
    for each in model, None:
        assert sorted(listed(relation, 42, each, limit=500)) == sorted({*range(ITEMS), NEW} - {42})
        assert sorted(listed(relation, NEW + 1, each, where={"price": {"min": 398}})) == [398, 399, NEW]
        assert sorted(listed(relation, 42, each, only=["42", "7", "62", "unknown"])) == [7, 62]


@both
def test_a_boost_moves_items_up(relation, model):
    boosted = listed(relation, 42, model, ranking={"boost": [{"where": {"aisle": "a9"}, "by": 1000}]}, limit=5)
    assert set(aisle(boosted)) == {9}


def test_nothing_is_derived_for_a_request_while_the_next_catalogue_is_prepared(model, monkeypatch):
    model, following = replace(model), CATALOG.with_items([(NEW + 1, {"aisle": "a3"})])
    for catalog in CATALOG, following:
        prepare(model, catalog)
    monkeypatch.delattr(Overlap, "of")
    monkeypatch.delattr(Groups, "best")
    for catalog in CATALOG, following, following.with_items([(7, {"aisle": "a7", "colour": "c0", "url": "/7"})]):
        assert len(listed(similar, 42, model, catalog)) == len(listed(together, 42, model, catalog)) == 20
