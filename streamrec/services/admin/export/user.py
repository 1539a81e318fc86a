"""Everything that is held on one person, as one JSON object."""

from collections.abc import Iterator
from contextlib import ExitStack
from tempfile import SpooledTemporaryFile
from typing import IO, Any

import msgspec
import polars as pl

from streamrec.events.files.writer import ISO_TIME
from streamrec.services.admin.export.events import as_exported
from streamrec.services.queries.history import past_items
from streamrec.services.queries.inputs import check_id
from streamrec.services.queries.times import moment
from streamrec.services.queries.user_outcomes import held_on
from streamrec.services.runtime.deployment import Deployment
from streamrec.services.writing import rollup
from streamrec.services.writing.histories import recompute_outdated
from streamrec.services.writing.item_cache import ItemCache
from streamrec.services.writing.records import list_records
from streamrec.settings.slots import DEFAULT_SLOT
from streamrec.store import aliases, erasures, export, state, users
from streamrec.store.database import Transaction
from streamrec.store.slot_lists import in_slot
from streamrec.store.state import State
from streamrec.store.users import Users

_IN_MEMORY_BYTES = 8 << 20


def export_user(deployment: Deployment, user_id: str) -> IO[bytes]:
    """A temporary file, which the caller closes. It is whole before it is read, so a slow reader holds no snapshot.

    A device's id stands for its account. Raises StreamrecError for text that could not be an id.
    """
    check_id("a user", user_id)
    rollup.catch_up(deployment)  # impressions that are still queued are held too
    with ExitStack() as on_failure:
        document = on_failure.enter_context(SpooledTemporaryFile(_IN_MEMORY_BYTES))
        with deployment.database.long_transaction(snapshot=True) as tx:
            account, now = aliases.account_of(tx, user_id), state.read(tx)
            row = users.read(tx, [account], (*users.HISTORY, *users.RANKING))
            held = _held(tx, account, row, now, ItemCache(deployment.database))
            document.write(msgspec.json.encode(held).removesuffix(b"}") + b',"events":[')
            for number, events in enumerate(_events(tx, row, now)):
                document.write(b"," * bool(number) + events)
            document.write(b"]}\n")
        document.seek(0)
        on_failure.pop_all()
    return document


def _held(tx: Transaction, account: str, row: Users, now: State, items: ItemCache) -> dict[str, Any]:
    """All but the events, of which there may be millions. `row` is empty if there are none."""
    links = aliases.links_of(tx, [account])
    ids = [account, *(link.previous_id for link in links)]
    recompute_outdated(tx, row, now)
    published = row.where(row.revision > 0)
    records = (
        list_records(tx, in_slot(published, slot)[1], slot, items, now) for slot in (DEFAULT_SLOT, *now.ever_pushed)
    )
    return {
        "user_id": account,
        "event_count": int(row.event_count.sum()),
        "bot": bool(row.bot.any()),
        "aliases": [
            {"previous_id": link.previous_id, "user_id": account, "timestamp": moment(link.at)} for link in links
        ],
        "erasures": [{"user_id": user, "until": moment(found.until)} for user, found in erasures.find(tx, ids).items()],
        "lists": [msgspec.Raw(value) for in_one_slot in records for _, value, _ in in_one_slot if value],
        "history": past_items(tx, row.history.entries, now.event_types),
        "factor": row.factor.entries.astype(str).astype(float).tolist(),  # without digits that a double would add
        **held_on(tx, ids),
    }


def _events(tx: Transaction, row: Users, now: State) -> Iterator[bytes]:
    """Runs of JSON objects with commas between them, oldest first."""
    for key in row.key.tolist():
        for logged in export.events_of(tx, key):
            events = as_exported(logged, now.event_types).with_columns(pl.col("timestamp").dt.to_string(ISO_TIME))
            yield events.select(pl.lit(row.id[0]).alias("user_id"), pl.all()).write_json().encode()[1:-1]
