from collections import Counter
from datetime import UTC, datetime, timedelta
from itertools import islice, pairwise

import msgspec
import pytest

from streamrec.demo.simulator import GENRES, TRACKS_PER_GENRE, Event, Simulation
from streamrec.events.topics.messages import Item

NOW = datetime(2026, 3, 1, 12, tzinfo=UTC)


def clock():
    return NOW


@pytest.fixture
def simulation():
    return Simulation(seed=1, listeners=100)


def test_the_seed_decides_everything():
    def everything(seed):
        simulation = Simulation(seed, listeners=20)
        live = list(islice(simulation.live(clock, release_every=50), 200))
        return (
            simulation.items(),
            simulation.history(NOW),
            live,
            list(simulation.script("you", ("jazz", 3), clock=clock)),
        )

    assert everything(1) == everything(1)
    assert all(first != second for first, second in zip(everything(1), everything(2), strict=True))


def test_records_have_the_documented_fields(simulation):
    records = {event.type: msgspec.json.decode(msgspec.json.encode(event)) for event in simulation.history(NOW)}
    common = {"user_id", "item_id", "type", "timestamp", "event_id"}
    fields = {kind: set(record) for kind, record in records.items()}
    assert fields == {"listen": common | {"played_ms", "duration_ms"}, "like": common, "dislike": common}
    assert records["like"]["timestamp"].endswith("Z")
    assert set(msgspec.to_builtins(simulation.items()[0])) == {"item_id", "title", "available"}


def test_titles_are_distinct_and_name_their_genre(simulation):
    assert len({item.title for item in simulation.items()}) == len(GENRES) * TRACKS_PER_GENRE
    assert all(track.item.title.endswith(f"({track.genre})") for track in simulation.tracks.values())


def test_history_is_ordered_and_within_its_days(simulation):
    times = [event.timestamp for event in simulation.history(NOW, days=0.1)]
    assert times == sorted(times)
    assert NOW - timedelta(days=0.1) < times[0] < times[-1] < NOW


def test_events_are_distinct_and_labelled_as_simulated(simulation):
    events = [*simulation.history(NOW), *islice(simulation.live(clock), 500)]
    assert len({event.event_id for event in events}) == len(events)
    assert all("simulated" in event.user_id and "simulated" in event.item_id for event in events)


def test_listeners_play_their_genres_and_skip_the_others(simulation):
    plays = Counter(
        (simulation.tracks[event.item_id].genre in simulation.tastes[event.user_id], event.played_ms >= 30_000)
        for event in simulation.history(NOW)
        if event.type == "listen"
    )
    assert plays[True, True] > 5 * plays[True, False] > 0
    assert plays[False, False] > 3 * plays[False, True] > 0
    assert plays[True, True] > 0.8 * plays.total()


def test_sessions_tend_to_follow_an_album(simulation):
    listens = sorted((event for event in simulation.history(NOW) if event.type == "listen"), key=lambda e: e.user_id)
    numbers = [simulation.tracks[event.item_id].number for event in listens]
    assert sum(second == first + 1 for first, second in pairwise(numbers)) > 0.3 * len(numbers)


def test_a_release_is_announced_before_it_is_played(simulation):
    established = set(simulation.tracks)
    released, played = set(), set()
    for record in islice(simulation.live(clock, release_every=500), 3000):
        if isinstance(record, Item):
            released.add(record.item_id)
        elif record.item_id not in established:
            assert record.item_id in released
            played.add(record.item_id)
    assert len(released) == 5
    assert played == released


def test_the_stream_outlasts_the_titles(simulation):
    records = list(islice(simulation.live(clock, release_every=1), 1000))
    assert all(isinstance(record, Event) for record in records[-100:])
    assert len({item.title for item in simulation.items()}) == len(simulation.tracks)


def test_a_scripted_listener_changes_genre_without_disturbing_the_crowd(simulation):
    plays = list(simulation.script("you", ("jazz", 30), ("metal", 4), ("jazz", 30), clock=clock))
    assert [simulation.tracks[play.item_id].genre for play in plays] == ["jazz"] * 30 + ["metal"] * 4 + ["jazz"] * 30
    assert len({play.item_id for play in plays}) == len({play.event_id for play in plays}) == 64
    assert simulation.history(NOW) == Simulation(seed=1, listeners=100).history(NOW)
