"""Reading the output topic, as any consumer of the lists would."""

import time
from collections import Counter, defaultdict, deque
from operator import countOf

import msgspec

from streamrec.broker.reader import TopicReader
from streamrec.demo.display_state import SECOND_SLOT, DisplayState, FollowedEvent, FollowedList, counted
from streamrec.events.topics.messages import Event, RecommendationList
from streamrec.services.runtime.deployment import Deployment

_TITLES_LOGGED = 3


class ListReader:
    """Follows both slots' topics, times each event until its list arrives, and updates the display."""

    def __init__(self, deployment: Deployment, display: DisplayState, imported: Counter[str]) -> None:
        topics = deployment.cluster.require(*deployment.settings.list_topics).values()
        starts = deployment.cluster.first_offsets(partition for topic in topics for partition in topic.partitions)
        self._reader = TopicReader(deployment.settings, starts)
        self._display, self._event_counts = display, imported
        self._awaited: defaultdict[str, deque[tuple[int, float]]] = defaultdict(deque)  # event count, time sent
        self._version_of: dict[str, int | None] = {}
        self.latest: dict[str, list[str]] = {}  # each user's list

    def close(self) -> None:
        self._reader.close()

    @property
    def up_to_date(self) -> bool:
        """Whether every user's last list reflects all of their events, and the newest model."""
        return not self._awaited and self._users_on_newest == len(self._event_counts)

    def expect(self, event: Event) -> None:
        """Note that a list is due for this event. Call it just before the event is sent."""
        display, user, item = self._display, str(event.user_id), str(event.item_id)
        self._event_counts[user] += 1
        self._awaited[user].append((self._event_counts[user], time.monotonic()))
        if user == display.user:
            listed = display.lists[-1].items if display.lists else []
            kind = "skip" if event.played_ms == 0 else str(event.type)
            display.events.append(FollowedEvent(kind, item, listed.index(item) + 1 if item in listed else None))

    def read(self, wait: float) -> None:
        """Read the lists that have arrived, waiting at most `wait` seconds for the first."""
        display, records, now = self._display, self._reader.poll(wait), time.monotonic()
        for record in records:
            found = msgspec.json.decode(record.value() or b"", type=RecommendationList)
            if found.slot == SECOND_SLOT:
                if found.user_id == display.user:
                    display.again = [item.item_id for item in found.items]
                continue
            self._track(found, now)
            if found.user_id == display.user:
                self._record_followed_list(found)
        display.lists_read += len(records)
        display.users, display.users_on_newest = len(self._event_counts), self._users_on_newest

    @property
    def _users_on_newest(self) -> int:
        return countOf(self._version_of.values(), max(self._display.versions, default=None))

    def _track(self, found: RecommendationList, now: float) -> None:
        user = found.user_id
        self._version_of[user] = found.model_version
        self.latest[user] = [item.item_id for item in found.items]
        awaited = self._awaited[user]
        while awaited and awaited[0][0] <= found.event_count:
            self._display.delays.append(now - awaited.popleft()[1])
        if not awaited:
            del self._awaited[user]

    def _record_followed_list(self, found: RecommendationList) -> None:
        display = self._display
        new = FollowedList([item.item_id for item in found.items], found.model_version, found.event_count, found.source)
        old = display.lists[-1] if display.lists else None
        if not display.streaming:
            display.lists[:] = [new]
        elif new != old:
            display.lists.append(new)
            if old is None or new.event_count != old.event_count:
                self.log_list(f"{display.events[-1].kind} {display.title(display.events[-1].item)}")
            elif new.version != old.version:
                self.log_list("the swap")

    def log_list(self, cause: str) -> None:
        """Put the followed user's list into the transcript."""
        display, latest = self._display, self._display.lists[-1]
        top = ", ".join(map(display.title, latest.items[:_TITLES_LOGGED])) or "nothing qualifies"
        display.log(f"  {cause} ({counted(latest.event_count, 'event')}, model {latest.version or 'none'})")
        display.log(f"      -> {top}")
