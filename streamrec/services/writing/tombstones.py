"""Deleting users' lists from the output topics."""

from collections.abc import Sequence

from streamrec.broker.publisher import Outgoing, Publisher
from streamrec.services.runtime.deployment import Deployment
from streamrec.services.writing.list_publisher import next_revisions
from streamrec.services.writing.records import Reason, tombstone
from streamrec.store import aliases, erasures, expiry
from streamrec.store.database import Transaction
from streamrec.store.state import State
from streamrec.store.users import Users


def of_absent(tx: Transaction, rows: Users, deployment_id: str) -> list[Outgoing]:
    """Tombstones for locked rows that have no events, and hold the revisions of their last lists."""
    reasons = dict[str, Reason]()
    if expiry.has_happened(tx):
        erased, listed = erasures.find(tx, rows.id), zip(rows.id, rows.revision.tolist(), strict=True)
        reasons = {user: "expired" for user, at in listed if user not in erased or erased[user].until < at}
    reasons |= dict.fromkeys(aliases.accounts_of(tx, rows.id), "merged")
    revisions = zip(rows.id, next_revisions(tx, rows).tolist(), strict=True)
    return [tombstone(user, at, deployment_id, reasons.get(user, "erased")) for user, at in revisions]


def deliver(deployment: Deployment, publisher: Publisher, now: State, tombstones: Sequence[Outgoing]) -> None:
    """To the topic of every slot that is pushed, or once was. The caller holds the users' locks."""
    if tombstones:
        topics = deployment.settings.topics
        others = deployment.cluster.describe(map(topics.of_slot, now.ever_pushed)) if now.ever_pushed else {}
        publisher.deliver_to_each(dict.fromkeys((topics.recommendations, *others), tombstones))
