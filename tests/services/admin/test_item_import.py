"""The catalogue's input, through real Kafka and Postgres."""

import pytest

from streamrec.errors import StreamrecError
from streamrec.events.files.tally import Tally
from streamrec.progress import no_progress
from streamrec.services.admin.item_import import ItemImport
from streamrec.settings.sources import ITEM_SOURCE
from tests.logs import click

STOCK = [{"item_id": f"i{n}", "title": "T", "genre": "jazz"} for n in range(6)]
FULL = {f"a{n}": n for n in range(200)}


def withdrawn(system):
    return [item for (item,) in system.sql("SELECT id FROM items WHERE NOT available ORDER BY id")]


def snapshot(system, text, force=False):
    (path := system.folder / "snapshot.csv").write_text(text)
    ItemImport(system.deployment, path, ITEM_SOURCE, no_progress).apply_snapshot(tally := Tally(None), force)
    return +tally.outcomes


def test_a_snapshot_withdraws_what_it_lacks_and_restores_what_it_holds(system):
    system.load([*STOCK, {"item_id": "back", "available": False}])
    system.load([click("u", "seen")])
    outcomes = snapshot(system, "item_id,available\ni0,\ni1,0\ni2,perhaps\ni3,5\ni4,1\nback,\nnew,\n")
    assert outcomes == {"items": 6, "rejected": 1, "withdrawn": 2}
    assert withdrawn(system) == ["i1", "i5", "seen"]
    assert system.sql("SELECT attributes FROM items WHERE id = 'i5'") == [({"genre": "jazz"},)]


def test_a_snapshot_in_doubt_changes_nothing(system):
    system.load(STOCK)
    before = system.sql("SELECT * FROM items ORDER BY key")
    for text, force, cause in [
        ("item_id\ni0\ni1\nnew\n", False, "withdraw 4 of the 6 .* --force"),
        ("item_id\n", False, "withdraw 6 of the 6"),
        ("item_id,available\n" + "".join(f"i{n},0\n" for n in range(6)), False, "withdraw 6 of the 6"),
        ("item_id,available\ni0,0\ni1,x\ni2,x\n", True, "2 of 3 rows were rejected"),
        ('item_id,title\ni0,a\ni1,a\ni2,a\ni3,a\ni4,"cut of', True, "line 6 cannot be read"),
        ("user_id,item_id\nu,i0\n", True, "seems to hold events"),
    ]:
        with pytest.raises(StreamrecError, match=cause):
            snapshot(system, text, force)
        assert system.sql("SELECT * FROM items ORDER BY key") == before
    arguments = "import", "--snapshot", system.write([{"item_id": "i0"}]), "--force"
    assert system.cli_json(*arguments, "--dry-run")["outcomes"] == {"valid": 1, "withdrawn": 5}
    assert withdrawn(system) == []
    assert system.cli_json(*arguments)["outcomes"] == {"items": 1, "withdrawn": 5}


def test_an_import_rejects_the_row_that_would_overfill_an_item(system):
    rows = [{"item_id": "a", "attributes": FULL}, {"item_id": "a", "title": "T", "more": 1}, {"item_id": "a", "A0": 5}]
    assert system.load(rows) == {"items": 2, "rejected": 1}
    [(title, stored)] = system.sql("SELECT title, attributes FROM items")
    assert (title, len(stored), stored["A0"], "a0" in stored) == (None, 200, 5, False)
    system.load([{"item_id": "a", "a1": True}])
    assert system.sql("SELECT attributes->>'a1' FROM items") == [("true",)]


def test_a_worker_reads_a_source_of_items_and_its_tombstones_past_bad_records(make_system):
    system = make_system()
    topic = system.topics.items
    system.configure(sources={"products": {"kind": "items", "topic": topic, "item_id": "sku"}})
    system.worker()
    bad = [{"sku": "a", "attributes": {"more": 1}}, {"sku": "b", "attributes": {"x": "\0"}}]
    system.send([{"sku": "a", "attributes": FULL}, *bad, {"sku": "c", "attributes": {"x": 1e308}}], topic)
    system.send([None], topic, key="a")
    system.eventually(lambda: withdrawn(system) == ["a"])
    assert system.sql("SELECT attributes FROM items WHERE id = 'a'") == [(FULL,)]
    letters = sorted((letter["offset"], letter["reason"][:14]) for letter in system.dead_letters())
    assert letters == [(1, "the item would"), (2, "the attribute ")]
