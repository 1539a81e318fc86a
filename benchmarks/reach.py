"""How many lists 1, 5 and 50 made-up users reach, each by clicking the same 20 made-up items.

On a busy log they click in its last minute. On a quiet one they click after a day in which nobody else did.
"""

import sys
from copy import deepcopy

import numpy as np

from benchmarks import data_file, finish
from streamrec.cli.terminal import print_table
from streamrec.history.entry import SECOND, STRENGTH_UNIT
from streamrec.history.histories import Events, Histories
from streamrec.history.observations import observe
from streamrec.ranking.pipeline import rank
from streamrec.ranking.rules import Rules
from streamrec.settings import Settings
from streamrec.signals.registry import TrendCounts
from streamrec.training.log import load_log
from streamrec.training.release import build_candidate

MADE_UP_USERS, MADE_UP_ITEMS, LISTS = (1, 5, 50), 20, 1_000
SECONDS_AFTER_THE_LOG = {"busy": -60, "quiet": 86_400}


def clicks(users: int, first_item: int, start: int) -> Events:
    """A click a second from each user."""
    user, step = np.divmod(np.arange(users * MADE_UP_ITEMS, dtype=np.int32), MADE_UP_ITEMS)
    time = start + step.astype(np.int64) * SECOND
    return Events.untyped(user, first_item + step, np.full(len(user), STRENGTH_UNIT), time)


def main() -> None:
    settings, rows, reached_by_one = Settings(), [], 0
    for name in sys.argv[1:] or ("news", "listens", "shop"):
        log = load_log(data_file(name), settings.source(None), settings.events)
        events, users, items = log.events, len(log.user_ids), len(log.item_ids)
        model = build_candidate(events, users, None, settings).model
        honest = TrendCounts(model.half_lives)
        honest.add(observe(Histories.empty(users), events))
        histories = Histories.of(events, users)
        latest = Histories.joined([Histories.empty(1), histories.take(np.argsort(histories.last_active())[-LISTS:])])
        for state, seconds in SECONDS_AFTER_THE_LOG.items():
            cells = []
            for count in MADE_UP_USERS:
                counts, start = deepcopy(honest), events.time.max() + seconds * SECOND
                counts.add(observe(Histories.empty(count), clicks(count, items, start)))
                made_up = rank(latest, model, counts.snapshot(), Rules(settings.slot())).items >= items
                cells.append(f"{made_up[1:].any(axis=1).mean():.0%}, {made_up[1:].mean():.0%}, {made_up[0].sum()}")
                reached_by_one += made_up.sum() if count == 1 else 0
            rows.append([f"{name}, {state}", *cells])
    print(f"Of the {LISTS:,} latest users: lists reached, places taken; and places in the trending list.")
    print_table(["log", *(f"{count} made up" for count in MADE_UP_USERS)], rows)
    finish("reach", f"one user took {reached_by_one} places", ["none for one user"] * bool(reached_by_one))


if __name__ == "__main__":
    main()
