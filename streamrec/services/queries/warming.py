"""Deriving what requests will need from a snapshot before it serves, so that none waits for a sort or a kernel."""

from streamrec.history.histories import Histories
from streamrec.ranking import relations
from streamrec.ranking.eligibility import Context
from streamrec.ranking.explain import explain
from streamrec.ranking.orders import Orders
from streamrec.ranking.pipeline import rank
from streamrec.ranking.related import related
from streamrec.ranking.request import after_clicks
from streamrec.ranking.rules import compiled
from streamrec.services.runtime.snapshot import RankingSnapshot
from streamrec.settings.slots import Slot
from streamrec.signals.snapshot import NO_TREND
from streamrec.signals.trend.counts import wall_clock


def prepare_for_requests(slots: list[Slot], old: RankingSnapshot | None, new: RankingSnapshot) -> None:
    """Rank in each slot for a made-up user, for a stranger, and for an item's page. `new` is to replace `old`."""
    model, trend, catalog = new.model, new.trend, new.catalog
    if not (same_items := old and old.model is model and old.catalog is catalog):
        relations.prepare(model, catalog)
    if old and same_items and old.trend is trend:
        return
    item = model.by_norm[:1] if model else catalog.described[:1]
    keys = {str(key): key for key in item.tolist()}
    user = after_clicks(Histories.empty(1), [list(keys)], keys, new.ranked_at)
    context = Context(new.unavailable, wall_clock())
    for slot in slots:
        rules = compiled(slot, catalog, new.state.event_types)
        _ = Orders(rules, model, trend or NO_TREND, int(context.now)).everything  # which any short list needs
        rank(Histories.empty(1), model, trend, rules, context)
        rules = compiled(slot, catalog, new.state.event_types, item)
        lists = rank(user, model, trend, rules, context)
        if len(item) and not (old and old.model is model):
            explain(lists, user, model, trend, rules, context)
            related(relations.similar(int(item[0]), model, catalog), model, trend, rules, context)
