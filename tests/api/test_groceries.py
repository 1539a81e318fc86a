"""Item pages on a real grocer's log and catalogue."""

import polars as pl
import pytest

from streamrec.api import Recommender, Settings


@pytest.mark.timeout(300)
def test_similar_keeps_to_the_category_and_pasta_goes_with_sauce(public_data):
    events, items = (pl.read_parquet(public_data(name)) for name in ("groceries", "groceries-items"))
    settings = Settings(model={"alpha": 10, "regularization": 10, "sweeps": 4})
    shop, category = (
        Recommender.train(events, items=items, settings=settings),
        dict(items["item_id", "category"].rows()),
    )
    popular = events["item_id"].value_counts().sort("count", "item_id", descending=True)["item_id"].to_list()

    shared = [
        category.get(a, "none") == category.get(b) for a in popular[:500] for b in shop.similar(a, limit=3)["item_id"]
    ]
    assert sum(shared) >= 0.7 * len(shared)
    pastas = [item for item in popular if category.get(item) == "DRY NOODLES/PASTA"][:10]
    assert sum("PASTA SAUCE" in map(category.get, shop.together(a, limit=10)["item_id"]) for a in pastas) >= 8
