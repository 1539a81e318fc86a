"""The lists of an item's page, from the current model and catalogue."""

from functools import partial

from streamrec.errors import NotFoundError
from streamrec.ranking import relations
from streamrec.ranking.related import related
from streamrec.ranking.relations import Relation
from streamrec.ranking.request import Request, rules_for
from streamrec.services.queries.inputs import check_id
from streamrec.services.queries.lists import Pick, picks_of
from streamrec.services.runtime.deployment import Deployment
from streamrec.services.runtime.snapshot import RankingSnapshot
from streamrec.store import items


def similar(deployment: Deployment, snapshot: RankingSnapshot, item_id: str, request: Request) -> list[Pick]:
    """Alternatives to the item. Raises NotFoundError for an unknown item, and as `rules_for` does."""
    return _picks(relations.similar, deployment, snapshot, item_id, request)


def together(deployment: Deployment, snapshot: RankingSnapshot, item_id: str, request: Request) -> list[Pick]:
    """What is had in the same visit or basket as the item. Raises as `similar` does."""
    return _picks(relations.together, deployment, snapshot, item_id, request)


def _picks(
    relation: Relation, deployment: Deployment, snapshot: RankingSnapshot, item_id: str, request: Request
) -> list[Pick]:
    check_id("an item", item_id)
    request = request.about(item_id)
    with deployment.database.transaction() as tx:
        if item_id not in (keys := items.keys_of(tx, request.item_ids)):
            raise NotFoundError(f"there is no item {item_id}")
        ranked_with = snapshot.model, snapshot.trend, *rules_for([request], keys, snapshot.known(deployment.settings))
        lists = related(
            relation(keys[item_id], snapshot.model, snapshot.catalog), *ranked_with, partial(items.undescribed, tx)
        )
        return picks_of(tx, snapshot, lists)[0]
