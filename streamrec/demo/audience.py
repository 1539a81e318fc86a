"""Simulated listeners who look at their lists, and play what suits them. They do not know their variant."""

import itertools
import random
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime, timedelta

from streamrec.demo.simulator import Simulation
from streamrec.events.topics.messages import Event

EXPERIMENT = "personal"
EXPERIMENTS = {
    EXPERIMENT: {"variants": {"control": {}, "holdout": {"ranker": "trending"}}, "shares": {"control": 4, "holdout": 1}}
}
IMPRESSION = "impression"

_TRACKS_SEEN = 4
_PLAYS_OWN_GENRE, _PLAYS_OTHER_GENRE = 0.2, 0.03
_HESITATION = timedelta(milliseconds=1)


class Audience:
    """Each listener looks once, in turn."""

    def __init__(self, simulation: Simulation) -> None:
        self._simulation, self._random = simulation, random.Random(0)
        self._listeners, self._done = list(simulation.tastes), 0

    def visits(self, fraction: float, lists: Mapping[str, Sequence[str]]) -> list[Event]:
        """The impressions and plays that are due by this fraction of the run, given each user's latest list."""
        start, self._done = self._done, round(fraction * len(self._listeners))
        events, now = [], datetime.now(UTC)
        for listener in itertools.islice(self._listeners, start, self._done):
            for item in lists[listener][:_TRACKS_SEEN]:
                events.append(Event(listener, item, IMPRESSION, now.isoformat()))
                suits = self._simulation.tracks[item].genre in self._simulation.tastes[listener]
                if self._random.random() < (_PLAYS_OWN_GENRE if suits else _PLAYS_OTHER_GENRE):
                    events.append(Event(listener, item, "listen", (now + _HESITATION).isoformat()))
        return events
