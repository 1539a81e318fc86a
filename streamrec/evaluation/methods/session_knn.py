"""V-SKNN (Ludewig and Jannach 2018): the items of the recent visits that are most like the user's latest likes."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamrec.arrays.jit import in_chunks, kernel
from streamrec.evaluation.families.neighbours import replace_smallest
from streamrec.evaluation.methods.likes import Likes, Sessions
from streamrec.evaluation.methods.query import Query, lists_by_sums
from streamrec.evaluation.methods.sums import Spans

_USERS_PER_TASK = 500
_NEWER_WINS = 1e-13  # times a visit's number, which breaks ties


class Neighbourhood(NamedTuple):
    """A like's step is 1 for the user's latest, and rises with each earlier time, so a basket shares one.

    A visit's similarity is the sum of step^−`step_power` over the likes that it shares, over length^`length_power`.
    A neighbour gives each of its items that, times the step of the latest shared like to the power −`score_power`.
    """

    step_power: float = 1
    sample: float = 1000  # neighbours come from this many of all users' newest likes of the user's items
    latest: float = 10  # how many of the user's likes are compared
    neighbours: float = 200
    score_power: float = 1
    length_power: float = 0.5
    rarity: float = 0  # an item's score is divided by the users who like it, to this power
    earlier_visits: float = 1  # the weight of a like from before the user's latest visit


class SessionKnn(NamedTuple):
    """Has nothing to fit. It knows every visit as far as it had come at the query's time."""

    likes: Likes
    neighbourhood: Neighbourhood

    def lists(self, query: Query) -> NDArray[np.int32]:
        likes, values, visits = self.likes, Neighbourhood(*map(float, self.neighbourhood)), self.likes.visits
        users, width = len(query.users), int(values.neighbours)
        firsts, stops = np.zeros((2, users, width), np.int64)
        weights = np.zeros((users, width), np.float32)
        own, known = likes.spans(query.users, query.known_before), likes.place_of(query.time)

        by_length = np.arange(1.0, visits.longest + 1) ** -values.length_power

        def work(start: int, stop: int) -> None:
            rows = (each[start:stop] for each in (*own, firsts, stops, weights))
            _neighbours(likes.items, likes.times, likes.opens_visit, visits, known, values, by_length, *rows)

        in_chunks(work, users, _USERS_PER_TASK)
        scale = np.ones(likes.keys, np.float32)
        if values.rarity:
            log_counts = query.trend.log_counts[-1]
            scale[: len(log_counts)] = np.exp2(-values.rarity * np.maximum(log_counts, 0))
        starts = np.arange(users + 1) * width
        spans = Spans(starts, firsts.ravel(), stops.ravel(), weights.ravel(), visits.items, visits.ones)
        return lists_by_sums(query, spans, scale)


@kernel
def _neighbours(
    items: NDArray,
    times: NDArray,
    opens_visit: NDArray,
    visits: Sessions,
    known: int,
    values: Neighbourhood,
    by_length: NDArray,
    own_firsts: NDArray,
    own_stops: NDArray,
    firsts: NDArray,
    stops: NDArray,
    weights: NDArray,
) -> None:
    """Write each user's neighbours as spans of `visits.items`, given the likes before the place `known`."""
    holders, starts, places = visits.holders, visits.starts, visits.places
    slot_of, room = np.zeros(len(starts), np.int32), int(values.sample)  # 1 + a visit's place in `found`
    found, shared, votes = np.empty(room, np.int32), np.empty(room), np.empty(room)
    heap, chosen = np.zeros(firsts.shape[1]), np.empty(firsts.shape[1], np.int32)
    for user in range(len(own_firsts)):
        liked, steps, shares = _latest(items, times, opens_visit, own_firsts[user], own_stops[user], values)
        begins, ends = _sample(visits.item_starts, visits.holder_places, liked, known, room)
        count = 0
        for like in range(len(liked)):
            share, vote = shares[like] * steps[like] ** -values.step_power, steps[like] ** -values.score_power
            for at in range(ends[like] - 1, begins[like] - 1, -1):
                if not slot_of[holders[at]]:
                    found[count], shared[count], votes[count] = holders[at], 0, vote
                    slot_of[holders[at]] = count = count + 1
                shared[slot_of[holders[at]] - 1] += share

        for slot in range(count):
            visit = found[slot]
            slot_of[visit], length = 0, _stop(starts, places, visit, known) - starts[visit]
            shared[slot] *= by_length[length - 1]
            similarity = shared[slot] * (1 + _NEWER_WINS * visit)
            if similarity > heap[0]:
                replace_smallest(similarity, np.int32(slot), heap, chosen)
        for place in range(len(heap)):
            if heap[place]:
                slot, visit = chosen[place], found[chosen[place]]
                firsts[user, place], stops[user, place] = starts[visit], _stop(starts, places, visit, known)
                weights[user, place], heap[place] = shared[slot] * votes[slot], 0


@kernel
def _latest(
    items: NDArray, times: NDArray, opens_visit: NDArray, first: int, stop: int, values: Neighbourhood
) -> tuple[NDArray, NDArray, NDArray]:
    """The distinct items of the latest likes, latest first, with their steps and the weights of their visits."""
    most = min(int(values.latest), stop - first)
    liked, steps, shares = np.empty(most, np.int32), np.empty(most), np.empty(most)
    count, step, share = 0, 1.0, 1.0
    for at in range(stop - 1, stop - 1 - most, -1):
        is_new = share > 0
        for earlier in range(count):
            is_new &= liked[earlier] != items[at]
        if is_new:
            liked[count], steps[count], shares[count] = items[at], step, share
            count += 1
        step += times[at - 1] != times[at]
        share = values.earlier_visits if opens_visit[at] else share
    return liked[:count], steps, shares


@kernel
def _sample(item_starts: NDArray, places: NDArray, liked: NDArray, known: int, most: int) -> tuple[NDArray, NDArray]:
    """For each liked item, a span of its holders. Together they are the `most` newest before the place `known`."""
    bounds, count = np.empty((4, len(liked)), np.int64), 0
    lows, tried, begins, ends = bounds[0], bounds[1], bounds[2], bounds[3]
    for like in range(len(liked)):
        first, stop = item_starts[liked[like]], item_starts[liked[like] + 1]
        begins[like] = ends[like] = _reach(places, first, stop, known)
        lows[like] = max(first, ends[like] - most)
        count += ends[like] - lows[like]
    if count <= most:
        return lows, ends
    # Bisect for the oldest place. Each item's bounds close in with it.
    low, high = 0, known
    while high - low > 1:
        middle, count = (low + high) // 2, 0
        for like in range(len(liked)):
            tried[like] = _reach(places, lows[like], begins[like], middle)
            count += ends[like] - tried[like]
        if count > most:
            low, lows, tried = middle, tried, lows
        else:
            high, begins, tried = middle, tried, begins
    return begins, ends


@kernel
def _stop(starts: NDArray, places: NDArray, visit: int, known: int) -> int:
    stop = starts[visit + 1]
    return stop if places[stop - 1] < known else _reach(places, starts[visit], stop, known)


@kernel
def _reach(places: NDArray, low: int, high: int, place: int) -> int:
    """The first position from `low` to `high` at which the rising `places` are at least `place`."""
    while low < high:
        middle = (low + high) // 2
        low, high = (middle + 1, high) if places[middle] < place else (low, middle)
    return low
