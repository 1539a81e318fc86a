"""The rules of docs/slots.md, read off raw events and attributes in plain Python."""

import math
from collections import Counter

from tests.planted import SECOND

TYPES = ["click", "purchase", "dislike", "hide", "listen"]
STRENGTHS = {"click": 1000, "purchase": 5000, "dislike": -5000, "hide": 0, "listen": 0}


def values(attributes, name):
    value = attributes.get(name, [])
    return value if isinstance(value, list) else [value]


def passes(attributes, where):
    for name, test in where.items():
        has, test = values(attributes, name), test if isinstance(test, dict) else {"any": test}
        wanted = {key: value if isinstance(value, list) else [value] for key, value in test.items()}
        numbers = [value for value in has if type(value) in (int, float)]
        if (
            ("any" in test and not set(has) & set(wanted["any"]))
            or ("not" in test and set(has) & set(wanted["not"]))
            or ("all" in test and not set(wanted["all"]) <= set(has))
            or ("min" in test and not any(number >= test["min"] for number in numbers))
            or ("max" in test and not any(number <= test["max"] for number in numbers))
        ):
            return False
    return True


def user_allows(events, slot, now):
    """`events` are one user's (type, time) on one item."""
    opinions = [(time, -STRENGTHS[kind]) for kind, time in events if STRENGTHS[kind]]
    disliked = sum(STRENGTHS[kind] for kind, _ in events) < 0 or (opinions and max(opinions)[1] > 0)
    if disliked or any(kind == "hide" for kind, _ in events):
        return False
    had = [time for kind, time in events if kind in slot.get("consumed_by", TYPES)]
    if not slot.get("allow_repeats"):
        return not had
    if had and slot.get("cooldown_seconds") and max(had) > now - slot["cooldown_seconds"] * SECOND:
        return False
    return bool(had) or slot["allow_repeats"] is True


def within_caps(chosen, items, slot):
    return all(
        max(Counter(value for item in chosen for value in set(values(items[item], name))).values(), default=0) <= most
        for name, most in slot.get("max_per", {}).items()
    )


def boost(attributes, slot):
    return sum(math.log(each["by"]) for each in slot.get("boost", ()) if passes(attributes, each["where"]))


def is_reserved(attributes, since, reserve, now):
    return (
        passes(attributes, reserve.get("where", {}))
        and since > now - reserve.get("newer_than_seconds", math.inf) * SECOND
    )


def arranged(order, items, since, slot, now):
    """The list from one user's eligible items, best first; and the pins that it holds, by place."""
    k, chosen, pins = slot["list_length"], [], {}

    def take(item):
        if fits := len(chosen) < k and item not in chosen and within_caps([*chosen, item], items, slot):
            chosen.append(item)
        return fits

    for pin in sorted(slot.get("pin", ()), key=lambda pin: pin["position"]):
        if pin["position"] <= k and int(pin["item_id"]) in order and take(int(pin["item_id"])):
            pins[pin["position"] - 1] = chosen[-1]
    for reserve in slot.get("reserve", ()):
        matching = [item for item in order if is_reserved(items[item], since[item], reserve, now)]
        for item in matching:
            if len(set(chosen) & set(matching)) < reserve["count"]:
                take(item)
    for item in order:
        take(item)
    listed = [item for item in order if item in chosen and item not in pins.values()]
    for place, item in pins.items():
        listed.insert(place, item)
    return listed, pins
