"""Item pages on a real grocer's log and catalogue."""

import numpy as np

from streamrec.arrays.ragged import Ragged
from streamrec.catalog.table import ItemTable
from streamrec.events.files.tally import Tally
from streamrec.history.histories import Histories
from streamrec.ranking.eligibility import Context
from streamrec.ranking.model import Model
from streamrec.ranking.related import related
from streamrec.ranking.relations import similar, together
from streamrec.settings import Settings
from streamrec.signals.als.ials import AlsParams, train
from streamrec.training.log import load_log, read_item_rows
from tests import planted


def test_similar_keeps_to_the_category_and_pasta_goes_with_sauce(public_data):
    settings, table = Settings(), ItemTable()
    log = load_log(public_data("groceries"), settings.source(None), settings.events)
    table.give_keys(log.item_ids, 0)
    rows = read_item_rows(public_data("groceries-items"), settings.item_source(None), settings.events, Tally(None))
    table.update(rows, 0)
    model = Model(train(Histories.of(log.events, len(log.user_ids)), AlsParams(sweeps=5))).with_pairs(log.events)
    category = np.array([table.item(item_id).attributes.get("category", item_id) for item_id in table.ids])
    popular, rules = np.argsort(-np.bincount(log.events.item)), planted.rules(list_length=10)

    def categories(relation, item):
        context = Context(exclude=Ragged.from_lengths([1], np.array([item], np.int32)))
        return category[related(relation(item, model, table.catalog), model, None, rules, context).items[0]]

    assert np.mean([categories(similar, item)[:3] == category[item] for item in popular[:500]]) >= 0.7
    pastas = popular[category[popular] == "DRY NOODLES/PASTA"][:10]
    assert sum("PASTA SAUCE" in categories(together, pasta) for pasta in pastas) >= 8
