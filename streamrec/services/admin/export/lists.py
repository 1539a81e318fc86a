"""Every user's list in one slot, ranked now, as a request would rank it."""

from collections.abc import Generator, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path

import numpy as np
import polars as pl

from streamrec.errors import StreamrecError
from streamrec.events.files.writer import table_writer
from streamrec.progress import Progress
from streamrec.ranking.pipeline import Lists
from streamrec.services.runtime.background import in_background
from streamrec.services.runtime.deployment import Deployment
from streamrec.services.runtime.snapshot import RankingSnapshot, SnapshotLoader
from streamrec.services.writing import histories, impression_caps
from streamrec.settings import Settings
from streamrec.settings.slots import Slot, differing_settings
from streamrec.store import export, items, users
from streamrec.store.database import Transaction
from streamrec.store.state import State
from streamrec.store.users import Users

LIST_ROWS = pl.Schema({"user_id": pl.String(), "rank": pl.Int32(), "item_id": pl.String(), "score": pl.Float32()})
_PAGE_USERS, _PAGE_ROWS = 20_000, 400_000


@dataclass
class ExportedLists:
    slot: str
    model_version: int | None
    warnings: list[str]
    users: int = 0  # whose list has an item
    rows: int = 0


def export_lists(deployment: Deployment, path: Path, slot_name: str | None, progress: Progress) -> ExportedLists:
    """Write rows of LIST_ROWS. Raises StreamrecError for an unknown slot, no model, or a path that will not do."""
    settings = deployment.settings
    slot = settings.slot(slot_name)
    experiment = settings.experiment(slot.name)
    variants = experiment.rules if experiment else (slot,)
    page_size = min(_PAGE_USERS, _PAGE_ROWS // max(each.list_length for each in variants))
    with table_writer(path, LIST_ROWS) as write:
        progress("loading the model", 0)
        loader = SnapshotLoader(deployment.database, slots=variants)
        with deployment.database.long_transaction(snapshot=True) as tx:
            snapshot, total, seen = loader.as_of(tx), users.count(tx)[0], 0
            _require_model(snapshot, variants)
            done = ExportedLists(slot.name, snapshot.version or None, _warnings(settings, slot.name, snapshot.state))
            undescribed, cap = cache(partial(items.undescribed, tx)), impression_caps.lowest(variants)
            with closing(_read_ahead(_all_users(tx, snapshot.state, page_size))) as pages:
                for rows in pages:
                    shown = impression_caps.unanswered(tx, rows.id, rows.history, cap)
                    lists = snapshot.rank_slot(slot, experiment, rows.id, rows.history, undescribed, shown=shown)
                    write(_as_rows(tx, rows.id, lists))
                    done.users += int(np.count_nonzero(lists.lengths))
                    done.rows += int(lists.lengths.sum())
                    seen += len(rows)
                    progress("ranking and writing lists", seen / total)
    return done


def _require_model(snapshot: RankingSnapshot, variants: Sequence[Slot]) -> None:
    """Without one, all users would get much the same list."""
    if snapshot.model is None and any(each.ranker != "trending" for each in variants):
        version = snapshot.state.active_version
        cause = f"model {version} is damaged" if version else "no model has been trained"
        raise StreamrecError(f"{cause}; run `streamrec retrain --wait`")


def _warnings(settings: Settings, slot: str, now: State) -> list[str]:
    """An export that was not given the workers' settings would silently break their rules."""
    names = differing_settings(settings.list_settings, now.list_settings) if now.list_settings else []
    felt = [name for name in names if name.startswith((f"slots.{slot}.", "ranking.", "experiments."))]
    return [f"the workers were started with other values of {', '.join(felt)}; see --config"] if felt else []


def _all_users(tx: Transaction, now: State, page_size: int) -> Iterator[Users]:
    """With their ids and histories, as many at a time as fit in memory."""
    after = 0
    while len(page := users.page(tx, after, page_size, ("id", *users.SUMMARY))):
        for rows in histories.in_parts(tx, page, now):
            histories.recompute_outdated(tx, rows, now)
            yield rows
        after = int(page.key[-1])


def _read_ahead(pages: Iterator[Users]) -> Generator[Users]:
    """Postgres reads each page while the one before it is ranked."""
    page = next(pages, None)
    while page is not None:
        with in_background(next, pages, None) as following:
            yield page
        page = following.result()


def _as_rows(tx: Transaction, user_ids: list[str], lists: Lists) -> pl.DataFrame:
    user, place = np.nonzero(filled := lists.items >= 0)
    owners, listed = pl.Series(user_ids, dtype=pl.String).gather(user), export.ids_of(tx, "items", lists.items[filled])
    return pl.DataFrame({"user_id": owners, "rank": place + 1, "item_id": listed, "score": lists.scores[filled]})
