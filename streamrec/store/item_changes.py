"""Changing the catalogue. Writers hold the state row's lock, so the times of their changes rise in commit order."""

from collections import Counter
from collections.abc import Iterable

import msgspec

from streamrec.catalog.item import Item, ItemRecord, apply_records
from streamrec.events.fields.paths import normal_name
from streamrec.events.terms import ALWAYS_FROM, Rejection
from streamrec.store import items, state, users
from streamrec.store.database import Transaction, cursor
from streamrec.store.items import Stored
from streamrec.store.state import State

_WRITE = f"""
UPDATE items SET title = new.title, available = new.available, available_from = new.opens, available_until = new.closes,
    attributes = new.attributes, offered = new.offered, next_change = new.next_change,
    since = CASE WHEN new.opens = {ALWAYS_FROM} THEN known_at ELSE new.opens END,
    changed = CASE WHEN new.redescribed OR new.offered <> items.offered THEN %(stamp)s ELSE changed END,
    described = CASE WHEN new.redescribed THEN %(stamp)s ELSE described END
FROM jsonb_to_recordset(%(rows)s::jsonb) new (
    key int, title text, available bool, opens int8, closes int8, attributes jsonb, offered bool, next_change int8,
    redescribed bool
) WHERE items.key = new.key
"""
_COUNT_USE = """
INSERT INTO attributes SELECT * FROM unnest(%s::text[], %s::int8[], %s::int8[]) ON CONFLICT (name)
DO UPDATE SET items = attributes.items + excluded.items, numbers = attributes.numbers + excluded.numbers
"""
_MOST_DUE = 20_000  # in one transaction
_USERS_A_SECOND = 2_000  # that a changing catalogue may have ranked again: about a tenth of what a worker can


class _Row(msgspec.Struct, gc=False):
    key: int
    title: str | None
    available: bool
    opens: int
    closes: int
    attributes: dict
    offered: bool
    next_change: int | None
    redescribed: bool


def update(tx: Transaction, records: Iterable[ItemRecord]) -> list[Rejection]:
    """Apply records, in order, to items that already have keys. Returns those that would pass a limit, by position."""
    now, records = state.read(tx, lock=True), list(records)
    old = items.by_id(tx, list({record.item_id for record in records}))
    names = items.attribute_use(tx) if any(record.attributes for record in records) else ()
    new, refused = apply_records(records, lambda item_id: old[item_id].item, names)
    _store(tx, now, [(old[item_id], item) for item_id, item in new.items()])
    return refused


def is_due(now: State, clock: int, least_gap: float) -> bool:
    """Whether `follow_clock` may have work, at this time in µs."""
    return _window_is_due(now, clock) or _refresh_is_due(now, clock, least_gap)


def follow_clock(tx: Transaction, least_gap: float) -> None:
    """Open and close the windows that are due, and outdate all lists if the catalogue has grown.

    Stock never stops changing in a real shop, so lists are outdated at most every `least_gap` seconds, and less often
    where users are many.
    """
    now, clock = state.read(tx, lock=True), state.clock(tx)
    if _window_is_due(now, clock):
        due = cursor(tx).execute("SELECT id FROM items WHERE next_change <= %s LIMIT %s", [clock, _MOST_DUE])
        _store(tx, now, [(old, old.item) for old in items.by_id(tx, [row[0] for row in due]).values()], windows=True)
    if _refresh_is_due(state.read(tx), clock, max(least_gap, users.last_key(tx) / _USERS_A_SECOND)):
        state.mark(tx, "lists_outdated")
        tx.exec_driver_sql("UPDATE state SET catalog_refreshed = lists_outdated")


def _window_is_due(now: State, clock: int) -> bool:
    return now.next_window_change is not None and now.next_window_change <= clock


def _refresh_is_due(now: State, clock: int, gap: float) -> bool:
    return now.catalog_grew > now.lists_outdated and clock > now.catalog_refreshed + gap * 1e6


def _store(tx: Transaction, now: State, changes: list[tuple[Stored, Item]], windows: bool = False) -> None:
    clock, rows, grew, news = state.clock(tx), [], False, False
    use, read = Counter[tuple[str, bool]](), {normal_name(name) for s in now.pushed_rules for name in s.attributes}
    for old, item in changes:
        offered, before = item.is_offered(clock), old.item
        renamed = item.attributes is not before.attributes and _typed(item) != _typed(before)
        if not renamed and item[:4] == before[:4] and old.described and not windows:
            continue
        redescribed = renamed or not old.described or item.available_from != before.available_from
        redescribed |= item.title != before.title
        rows.append(_Row(old.key, *item, offered, item.next_change(clock), redescribed))
        news |= redescribed or offered != old.offered
        # An item that is gone leaves only its own lists, while one that is back or has changed may belong in any.
        grew = grew or (offered and not old.offered) or (redescribed and _matters(old, item, now, read))
        if renamed:
            use.update(_uses(item))
            use.subtract(_uses(before))
    if news:
        state.mark(tx, "catalog_changed")
    cursor(tx).execute(_WRITE, {"stamp": state.read(tx).catalog_changed, "rows": msgspec.json.encode(rows).decode()})
    _count_use(tx, use)
    marks = ["catalog_described"] * any(row.redescribed for row in rows) + ["catalog_grew"] * grew
    tx.exec_driver_sql(
        "UPDATE state SET next_window_change = (SELECT min(next_change) FROM items)"
        + "".join(f", {mark} = catalog_changed" for mark in marks)
    )


def _matters(old: Stored, item: Item, now: State, read: set[str]) -> bool:
    """Whether a new description may change a pushed list. A new price does not, unless a rule reads it."""
    before, after = old.item.attributes, item.attributes
    if item.title != old.item.title:  # whose words may tell of taste
        return True
    was, now_is = _typed(old.item), _typed(item)
    return any(
        normal_name(name) in read or not _is_number(after.get(name, before.get(name)))
        for name in before.keys() | after.keys()
        if was.get(name) != now_is.get(name)
    ) or any(slot.pin or slot.reserve for slot in now.pushed_rules)


def _typed(item: Item) -> dict[str, tuple[object, bool]]:
    """Its attributes in a form in which true is not 1."""
    return {name: (value, isinstance(value, bool)) for name, value in item.attributes.items()}


def _is_number(value: object) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)


def _uses(item: Item) -> Iterable[tuple[str, bool]]:
    return ((name, _is_number(value)) for name, value in item.attributes.items() if value != [])


def _count_use(tx: Transaction, use: Counter[tuple[str, bool]]) -> None:
    counts, numbers = Counter[str](), Counter[str]()
    for (name, is_number), change in use.items():
        counts[normal_name(name)] += change
        numbers[normal_name(name)] += change * is_number
    if counts:
        cursor(tx).execute(_COUNT_USE, [list(counts), list(counts.values()), [numbers[name] for name in counts]])
        cursor(tx).execute("DELETE FROM attributes WHERE items = 0")
