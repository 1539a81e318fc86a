"""Simulated music listeners. Every listener, track and play is invented, and the same seed gives the same ones.

Tastes are planted, so a right answer is plain to see: a listener favours one or two genres, and each title names its
genre. A session stays in one genre and tends to follow an album. Tracks from other genres are mostly skipped.
"""

import itertools
import random
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

import msgspec

from streamrec.events.topics.messages import Item

_NOUNS = {
    "jazz": ["Swing", "Stroll", "Lounge", "Standard", "Brushes", "Bebop", "Ballad", "Encore"],
    "folk": ["Meadow", "Orchard", "Lantern", "Ferry", "Harvest", "Hearth", "Footpath", "Reel"],
    "metal": ["Anvil", "Furnace", "Citadel", "Serpent", "Thunder", "Abyss", "Throne", "Siege"],
    "techno": ["Circuit", "Pulse", "Warehouse", "Strobe", "Signal", "Voltage", "Grid", "Loop"],
    "classical": ["Sonata", "Nocturne", "Prelude", "Fugue", "Adagio", "Minuet", "Overture", "Rondo"],
    "reggae": ["Skank", "Riddim", "Island", "Dub", "Breeze", "Roots", "Tide", "Echo"],
    "hip-hop": ["Cipher", "Verse", "Block", "Mixtape", "Rooftop", "Breakbeat", "Corner", "Flow"],
    "country": ["Highway", "Porch", "Saddle", "Prairie", "Pickup", "Rodeo", "Creek", "Boots"],
}
_ADJECTIVES = [
    *["Amber", "Autumn", "Broken", "Copper", "Distant", "Dusty", "Early", "Endless", "Faded", "Frozen"],
    *["Golden", "Hidden", "Hollow", "Lonely", "Midnight", "Northern", "Restless", "Silver", "Velvet", "Winter"],
]
GENRES = tuple(_NOUNS)
TRACKS_PER_GENRE = 120

_ALBUM_LENGTH = 8
_SESSION_LENGTH = 4, 14
_SESSIONS_AT_ONCE = 50
_FOLLOWS_ALBUM = 0.55
_EXPLORES = 0.08
_SKIPS_OWN_GENRE, _SKIPS_OTHER_GENRE = 0.08, 0.85
_LIKES, _DISLIKES = 0.08, 0.1  # of plays heard to the end; of skips outside the listener's tastes
_RELEASE_APPEAL = 3.0  # an established hit has 1

Clock = Callable[[], datetime]


class Event(msgspec.Struct, frozen=True, omit_defaults=True):
    """`msgspec.json.encode` makes this a record for the events topic, to be keyed by `user_id`."""

    user_id: str
    item_id: str
    type: str
    timestamp: datetime
    event_id: str
    played_ms: int | None = None
    duration_ms: int | None = None


@dataclass(frozen=True)
class Track:
    item_id: str
    title: str
    genre: str
    number: int  # its place in the genre; neighbours share an album
    duration_ms: int
    appeal: float

    @property
    def item(self) -> Item:
        return Item(self.item_id, self.title, available=True)


def _now() -> datetime:
    return datetime.now(UTC)


class Simulation:
    tracks: dict[str, Track]
    """By item id. New releases join as `live` yields them."""
    tastes: dict[str, tuple[str, ...]]
    """Each listener's genres, the favourite first."""

    def __init__(self, seed: int = 0, listeners: int = 1000) -> None:
        self._seed = seed
        self._random = random.Random(seed)
        self._event_numbers = itertools.count(1)
        self._unused_titles = {genre: self._shuffled_titles(genre) for genre in GENRES}
        self._by_genre: dict[str, list[Track]] = {genre: [] for genre in GENRES}
        self.tracks = {}
        for genre in GENRES:
            for rank in self._random.sample(range(1, TRACKS_PER_GENRE + 1), TRACKS_PER_GENRE):
                self._add_track(genre, appeal=rank**-0.7)
        self.tastes = {
            f"simulated-listener-{number}": tuple(self._random.sample(GENRES, self._random.randint(1, 2)))
            for number in range(1, listeners + 1)
        }

    def items(self) -> list[Item]:
        return [track.item for track in self.tracks.values()]

    def history(self, end: datetime, days: float = 14, sessions_each: int = 4) -> list[Event]:
        """Every listener's sessions in the `days` before `end`, oldest event first."""
        events: list[Event] = []
        for listener in self.tastes:
            for _ in range(self._random.randint(1, 2 * sessions_each - 1)):
                time = end - timedelta(days=self._random.uniform(0, days))
                for event in self._session(listener, clock=lambda: end):
                    time += timedelta(milliseconds=event.played_ms or 1000)
                    events.append(msgspec.structs.replace(event, timestamp=time))
        return sorted((event for event in events if event.timestamp < end), key=lambda event: event.timestamp)

    def live(self, clock: Clock = _now, release_every: int = 2000) -> Iterator[Event | Item]:
        """Overlapping sessions without end, stamped as they are drawn: the caller sets the pace.

        A new release follows every `release_every` events while titles last, and is played only after it is yielded.
        """
        listeners = list(self.tastes)
        sessions: list[Iterator[Event]] = [iter(()) for _ in range(_SESSIONS_AT_ONCE)]
        for count in itertools.count(1):
            turn = self._random.randrange(len(sessions))
            while (event := next(sessions[turn], None)) is None:
                sessions[turn] = self._session(self._random.choice(listeners), clock)
            yield event
            if count % release_every == 0 and (genres := [genre for genre in GENRES if self._unused_titles[genre]]):
                yield self._add_track(self._random.choice(genres), _RELEASE_APPEAL, label="new ").item

    def script(self, user_id: str, *phases: tuple[str, int], clock: Clock = _now) -> Iterator[Event]:
        """Full plays by one listener, phase by phase: `script("you", ("jazz", 5), ("metal", 5))`.

        No track comes twice, and other listeners' events stay as they would have been.
        """
        chooser = random.Random(f"{self._seed} {user_id}")
        unheard = {genre: tracks[:TRACKS_PER_GENRE] for genre, tracks in self._by_genre.items()}
        for genre, plays in phases:
            for _ in range(plays):
                track = _by_appeal(unheard[genre], chooser)
                unheard[genre].remove(track)
                item_id, length = track.item_id, track.duration_ms
                yield Event(user_id, item_id, "listen", clock(), f"scripted-{item_id}", length, length)

    def _session(self, listener: str, clock: Clock) -> Iterator[Event]:
        tastes = self.tastes[listener]
        genre = self._random.choices(tastes, weights=[3, 1][: len(tastes)])[0]
        track = None
        for _ in range(self._random.randint(*_SESSION_LENGTH)):
            track = self._next_track(genre, track)
            suits = track.genre in tastes
            skipped = self._happens(_SKIPS_OWN_GENRE if suits else _SKIPS_OTHER_GENRE)
            played_ms = self._random.randint(2_000, 25_000) if skipped else track.duration_ms
            yield self._event(listener, track, "listen", clock(), played_ms)
            if not skipped and self._happens(_LIKES):
                yield self._event(listener, track, "like", clock())
            elif skipped and not suits and self._happens(_DISLIKES):
                yield self._event(listener, track, "dislike", clock())

    def _next_track(self, genre: str, last: Track | None) -> Track:
        if self._happens(_EXPLORES):
            return _by_appeal(self._by_genre[self._random.choice(GENRES)], self._random)
        tracks = self._by_genre[genre]
        following = last.number + 1 if last and last.genre == genre else 0
        if following % _ALBUM_LENGTH and following < len(tracks) and self._happens(_FOLLOWS_ALBUM):
            return tracks[following]
        return _by_appeal(tracks, self._random)

    def _event(self, listener: str, track: Track, kind: str, time: datetime, played_ms: int | None = None) -> Event:
        event_id = f"simulated-{self._seed}-{next(self._event_numbers)}"
        duration_ms = track.duration_ms if played_ms else None
        return Event(listener, track.item_id, kind, time, event_id, played_ms, duration_ms)

    def _add_track(self, genre: str, appeal: float, label: str = "") -> Track:
        number = len(self._by_genre[genre])
        item_id, title = f"simulated-{genre}-{number + 1}", f"{self._unused_titles[genre].pop()} ({label}{genre})"
        duration_ms = self._random.randint(130_000, 330_000)
        track = self.tracks[item_id] = Track(item_id, title, genre, number, duration_ms, appeal)
        self._by_genre[genre].append(track)
        return track

    def _shuffled_titles(self, genre: str) -> list[str]:
        titles = [f"{adjective} {noun}" for adjective in _ADJECTIVES for noun in _NOUNS[genre]]
        return self._random.sample(titles, len(titles))

    def _happens(self, chance: float) -> bool:
        return self._random.random() < chance


def _by_appeal(tracks: list[Track], chooser: random.Random) -> Track:
    return chooser.choices(tracks, weights=[track.appeal for track in tracks])[0]
