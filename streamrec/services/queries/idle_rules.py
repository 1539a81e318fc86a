"""Rules that cannot do what they say, as after a typo. One with `not` would let forbidden items through."""

from collections.abc import Iterable

from streamrec.events.fields.paths import normal_name
from streamrec.settings.slots import Slot
from streamrec.store import items
from streamrec.store.database import Transaction


def idle_rules(tx: Transaction, slots: Iterable[Slot]) -> list[str]:
    """A sentence for each. An inherited rule is named once, for the first slot that has it."""
    slots = [slot for slot in slots if slot.attributes or slot.pin]
    if not slots:
        return []
    use, keys = items.attribute_use(tx), items.keys_of(tx, [pin.item_id for slot in slots for pin in slot.pin])
    found: dict[str, str] = {}
    for slot in slots:
        ranged = {name for name, test in slot.all_tests() if (test.min, test.max) != (None, None)}
        for name in sorted(slot.attributes):
            if (used := use.get(normal_name(name))) is None:
                found.setdefault(f"names the attribute {name}, which no item has", slot.name)
            elif name in ranged and not used.numbers:
                found.setdefault(f"gives a min or max for {name}, which is not a number in any item", slot.name)
        for pin in slot.pin:
            if pin.item_id not in keys:
                found.setdefault(f"pins {pin.item_id}, which is not a known item", slot.name)
    return [f"the slot {name} {what}" for what, name in found.items()]
