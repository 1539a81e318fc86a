"""An item's lists from the commands, through real Postgres."""

import polars as pl

from tests.logs import clicks, item_ids


def test_titles_serve_before_a_model_and_follow_changes_and_slots_apply(make_system, tmp_path):
    system = make_system(slots={"two": {"list_length": 2, "allow_repeats": "only"}})

    def name(**titles):
        pl.DataFrame({"item_id": list(titles), "title": list(titles.values())}).write_csv(tmp_path / "items.csv")
        system.cli("import", tmp_path / "items.csv")

    name(a="Blue mug", b="Red mug", c="Green hat", d="Old boot")
    assert item_ids(system.cli_json("similar", "a", "--count", 1)) == ["b"]
    name(b="Red hat", d="Blue boot")
    assert item_ids(system.cli_json("similar", "a", "--count", 1)) == ["d"]

    system.load(clicks(600))
    version = system.train()
    found = system.cli_json("together", "i0", "--slot", "two")
    assert found["model_version"] == version and [int(item[1:]) % 3 for item in item_ids(found)] == [0, 0]
