"""Forgetting users: log, history, list and devices, in a way that replays and imports cannot undo."""

import re
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import polars as pl

from streamrec.broker.publisher import Publisher
from streamrec.history.histories import Histories
from streamrec.progress import Progress
from streamrec.services.queries.inputs import check_id
from streamrec.services.runtime.deployment import Deployment
from streamrec.services.writing import histories, outcome_erasure, tombstones
from streamrec.services.writing.list_publisher import next_revisions
from streamrec.services.writing.records import MOST_AHEAD, tombstone
from streamrec.store import activity, aliases, erasures, intake, log, state, users
from streamrec.store.aliases import Link
from streamrec.store.database import Transaction, retrying
from streamrec.store.erasures import Erasure
from streamrec.store.log import LogRows
from streamrec.store.users import Users, UsersChangedError

_USERS_AT_ONCE = 500


class _RecordedError(Exception):
    """Rolls back the repeat of an erasure that someone else has committed meanwhile."""


class Erased(NamedTuple):
    events: int
    existed: bool


class ErasedMany(NamedTuple):
    events: int
    unknown: list[str]  # the ids that had no events, impressions or links


def erase(deployment: Deployment, publisher: Publisher, user_id: str) -> Erased:
    """Drop all events so far of the user and their devices. A device stands for its account, and any id is erased."""
    check_id("a user", user_id)
    events, known = _erase(deployment, publisher, [user_id], None)
    return Erased(events, user_id in known)


def erase_again(deployment: Deployment, publisher: Publisher, user_id: str, erasure: Erasure) -> bool:
    """Drop just the events and links of this very id that the erasure covers. False if it is recorded already."""
    try:
        _erase(deployment, publisher, [user_id], erasure)
    except _RecordedError:
        return False
    return True


def erase_all(deployment: Deployment, publisher: Publisher, ids: Sequence[str], progress: Progress) -> ErasedMany:
    """As `erase` for each, some hundreds in a transaction."""
    events, known = 0, set[str]()
    for start in range(0, len(ids), _USERS_AT_ONCE):
        deleted, found = _erase(deployment, publisher, list(ids[start : start + _USERS_AT_ONCE]), None)
        events += deleted
        known |= found
        progress("erasing users", min(1, (start + _USERS_AT_ONCE) / len(ids)))
    return ErasedMany(events, [user for user in ids if user not in known])


@retrying
def _erase(
    deployment: Deployment, publisher: Publisher, ids: list[str], repeat: Erasure | None
) -> tuple[int, set[str]]:
    """Returns the number of events deleted, and the ids that had events, impressions or links."""
    histories.warm_up()
    with deployment.database.transaction() as tx:
        outcome_erasure.begin(tx)
        locked, links = _lock_with_links(tx, ids)
        now, until = state.read(tx), repeat.until if repeat else state.clock(tx)
        if repeat:
            if (recorded := erasures.find(tx, ids).get(ids[0])) and recorded.includes(repeat):
                raise _RecordedError
            links = [link for link in links if ids[0] in (link.previous_id, link.user_id) and link.at <= until]
        owners = set(ids if repeat else locked.id) - {link.previous_id for link in links if not repeat}
        locked.revision = next_revisions(tx, locked)
        rows = locked.where(np.array([user in owners for user in locked.id]))
        had_impressions, shown = outcome_erasure.erase(
            tx, list({*owners, *(link.previous_id for link in links)}), until
        )
        known = {*had_impressions, *rows.where(rows.event_count > 0).id, *(user for link in links for user in link[:2])}

        later = log.dated_after(tx, rows.key, until)
        if repeat:
            later = later.take(repeat.covers(ids[0], later.at, later.identity))
        erased = _erasures(rows, links, later, shown, until) | ({ids[0]: repeat} if repeat else {})
        erasures.record(tx, erased)
        aliases.remove(tx, [link.previous_id for link in links])
        deleted = log.delete(tx, rows.key, until, later.identity)
        rows.history = Histories.empty(len(rows))
        histories.recompute(tx, rows, np.ones(len(rows), bool), now)

        # A tombstone carries its erasure, so that it is repeated if this transaction aborts, or a restore undoes it.
        # Accounts go first: once a device's has been repeated, that device no longer leads to its account.
        revisions = dict(zip(locked.id, locked.revision.tolist(), strict=True))
        for group in rows.id, erased.keys() - owners:
            records = [tombstone(u, revisions[u], now.deployment_id, "erased", erased[u]) for u in group]
            tombstones.deliver(deployment, publisher, now, records)
        histories.save_unranked(tx, rows.where(rows.event_count > 0), "revision")
        users.delete(tx, np.union1d(rows.key[rows.event_count == 0], locked.key[locked.event_count == 0]))
        _forget_mentions(tx, list(erased))
        activity.count(tx, activity.ERASE, {activity.LOGGED: -deleted})
    return deleted, known


def _lock_with_links(tx: Transaction, ids: list[str]) -> tuple[Users, list[Link]]:
    """Lock these ids, their accounts and all those accounts' devices."""

    def family() -> tuple[set[str], list[Link]]:
        links = aliases.links_of(tx, [*ids, *aliases.accounts_of(tx, ids).values()])
        return {*ids, *(user for link in links for user in link[:2])}, links

    expected, _ = family()
    rows = users.lock(tx, list(expected), (*users.SUMMARY, "revision"))
    found, links = family()
    if found != expected:
        raise UsersChangedError
    return rows, links


def _erasures(owners: Users, links: list[Link], later: LogRows, shown: pl.DataFrame, until: int) -> dict[str, Erasure]:
    """For each owner and each of their devices, what keeps out the events up to `until`, `later` and `shown`."""
    devices = defaultdict(list)
    for link in links:
        devices[link.user_id].append(link)
    erased, ahead = dict[str, Erasure](), set(later.user_key.tolist())
    for user, key in zip(owners.id, owners.key.tolist(), strict=True):
        # A device whose alias is dated ahead has a clock that has passed that time already.
        ends = {user: until} | {link.previous_id: max(until, link.at) for link in devices[user]}
        own = later.take(later.user_key == key if key in ahead else slice(0))
        times, identities = own.at, own.identity
        if len(shown):
            theirs = shown.filter(pl.col("user_id").is_in(list(ends)))
            times, identities = np.append(times, theirs["time"]), np.append(identities, theirs["identity"])
        if len(times) * len(ends) > MOST_AHEAD:
            erased |= {each: Erasure(max(end, int(times.max()))) for each, end in ends.items()}
        else:  # remembered one by one, so that the user's new events count at once
            erased |= {
                each: Erasure(end, erasures.fingerprints(each, identities).tobytes()) for each, end in ends.items()
            }
    return erased


def _forget_mentions(tx: Transaction, ids: list[str]) -> None:
    """A source that reads the wrong field as the type stores its values as names of types."""
    if types := intake.cause_totals(tx, "type"):
        mention = re.compile(rf"(?<!\w)(?:{'|'.join(map(re.escape, ids))})(?!\w)", re.IGNORECASE)
        intake.forget_types(tx, list(filter(mention.search, types)))
