"""Small seeded logs with planted tastes."""

import random
from collections import Counter, defaultdict

START = 1_700_000_000
GENRES = 3


def clicks(count, users=40, items=90, seed=0, start=START):
    """User n mostly clicks items of genre n mod 3. Each event has its own id, and comes a second after the last."""
    rng = random.Random(seed)
    events = []
    for number in range(count):
        user = rng.randrange(users)
        genre = user % GENRES if rng.random() < 0.9 else rng.randrange(GENRES)
        item = rng.randrange(items // GENRES) * GENRES + genre
        events.append(click(f"u{user}", f"i{item}", timestamp=start + number, event_id=f"{seed}-{number}"))
    return events


def click(user, item, **fields):
    return {"user_id": user, "item_id": item} | fields


def alias(user, device, timestamp=START):
    return {"type": "alias", "user_id": user, "previous_id": device, "timestamp": timestamp}


def counts(*logs):
    return dict(Counter(event["user_id"] for log in logs for event in log))


def items_had(*logs):
    had = defaultdict(set)
    for log in logs:
        for event in log:
            had[event["user_id"]].add(event["item_id"])
    return had


def item_ids(published):
    return [item["item_id"] for item in published["items"]]
