"""From scored candidates to full lists: while a list is short, look further down the slot's order."""

from collections.abc import Callable, Iterator

import numpy as np
from numpy.typing import NDArray

from streamrec.arrays.ragged import Ragged
from streamrec.ranking.arrange import Scored, arrange
from streamrec.ranking.eligibility import Eligibility
from streamrec.ranking.orders import Orders
from streamrec.ranking.rules import NO_KEYS, Rules, by_key
from streamrec.signals.protocol import Proposals

type Undescribed = Callable[[int], NDArray[np.int32]]
"""Given n, the keys of the newest n items that only events have named, or of all if there are fewer."""

_DEEPER = 8
_MOST_LOOKED_AT = 2_000_000  # items, for all users together


class Filler:
    """Arranges the lists of some users."""

    def __init__(self, scored: Scored, eligibility: Eligibility, rules: Rules, orders: Orders) -> None:
        """A user who has no `scored` items gets the trending list."""
        self._scored, self._eligibility, self._rules, self._orders = scored.best_first(), eligibility, rules, orders
        self._reserved = [mask for mask, _ in orders.reserves]
        self.lists = arrange(self._scored, rules, self._reserved)
        self.incomplete = np.zeros(len(self.lists.items), np.bool_)

    def fill(self, undescribed: Undescribed | None) -> None:
        """Afterwards a list is short, or a reserve unmet, only if no further item fits."""
        everyone = np.arange(len(self.incomplete))
        if self._eligibility.only is not None:
            if len(empty := everyone[self.lists.items[:, 0] < 0]):
                self._extend(empty, NO_KEYS, 0)
            return
        if not len(short := everyone[self._is_short(everyone) | self.lists.unmet.any(axis=1)]):
            return
        qualifies = self._rules.qualifies
        takes_undescribed = qualifies is None or bool(qualifies[-1])
        for step, order in enumerate(self._ever_longer(undescribed if takes_undescribed else None)):
            short = self._extend_to_the_end(short, order)
            if not len(short):
                break
            self.incomplete[short] = step > 0 and takes_undescribed

    def _is_short(self, users: NDArray[np.intp]) -> NDArray[np.bool_]:
        return np.count_nonzero(self.lists.items[users] >= 0, axis=1) < self._rules.longest_list

    def _ever_longer(self, undescribed: Undescribed | None) -> Iterator[NDArray[np.int32]]:
        """Each begins with the one before."""
        orders, blocked = self._orders, self._eligibility.blocked
        depth = int(self._eligibility.excluded.lengths.max()) + self._rules.slot.list_length
        yield orders.leaders[:1_000]
        yield orders.within_caps(orders.learnt, blocked, depth)
        yield (everything := orders.within_caps(orders.everything, blocked, depth))
        if undescribed:
            yield np.concatenate([everything, undescribed(depth)])

    def _extend_to_the_end(self, users: NDArray[np.intp], order: NDArray[np.int32]) -> NDArray[np.intp]:
        """Returns those whose lists are still short."""
        k, waiting, short = self._rules.slot.list_length, users, []
        reserves = np.array([len(reserved) for _, reserved in self._orders.reserves], np.int64)
        depth = k * (_DEEPER if self._rules.slot.max_per else 1)
        while len(waiting):
            for some in np.array_split(waiting, min(len(waiting), 1 + len(waiting) * depth // _MOST_LOOKED_AT)):
                self._extend(some, order, depth)
            is_short = self._is_short(waiting)
            again = (is_short & (depth < len(order))) | (self.lists.unmet[waiting] & (depth < reserves)).any(axis=1)
            short.append(waiting[is_short & ~again])
            waiting, depth = waiting[again], depth * _DEEPER
        return np.concatenate(short)

    def _extend(self, users: NDArray[np.intp], order: NDArray[np.int32], depth: int) -> None:
        """Arrange these users' lists anew, from their scored items and then the first `depth` eligible of `order`."""
        eligibility, (starts, items, scores) = self._eligibility.take(users), self._scored
        own, own_scores = Ragged(starts, items).take(users), Ragged(starts, scores).take(users)
        found, ranked = self._longer(own, eligibility, order, depth)
        # A trending list scores by the trend. What fills a personal one repeats its last score.
        new = self._orders.scores(found.entries)
        if len(own.entries):
            had = np.repeat(own.lengths, found.lengths)
            source = np.repeat(own.starts[:-1], found.lengths) + np.minimum(_places(found), had - 1)
            new[had > 0] = own_scores.entries[source[had > 0]]
        scored = Scored(found.starts, found.entries, new)
        lists = arrange(scored.best_first() if eligibility.only else scored, self._rules, self._reserved, ranked)
        for column, values in zip(self.lists, lists, strict=True):
            column[users] = values

    def _longer(
        self, own: Ragged, eligibility: Eligibility, order: NDArray[np.int32], depth: int
    ) -> tuple[Ragged, NDArray[np.int64]]:
        """Each row of `own`, then more from `order`, then more for pins and reserves; and the lengths without those."""
        reach = depth + int(own.lengths.max(initial=0) + eligibility.excluded.lengths.max(initial=0))

        def start_of(keys: NDArray[np.int32]) -> Proposals:
            return Proposals.for_all(_unblocked(keys, eligibility, reach), len(own), depth)

        proposals = [Proposals.of_rows(own), start_of(order)]
        found = Ragged(*eligibility.gather(proposals)[:2])
        extras = [keys for keys in (*(keys for _, keys in self._orders.reserves), self._rules.pins[:, 0]) if len(keys)]
        if eligibility.only or not extras:
            return found, found.lengths
        ranked, found = found.lengths, Ragged(*eligibility.gather([*proposals, *map(start_of, extras)])[:2])
        is_extra = _places(found) >= np.repeat(ranked, found.lengths)
        priority = np.where(is_extra, -1 - by_key(self._orders.places, found.entries), 0).astype(np.float32)
        return Ragged(*Scored(found.starts, found.entries, priority).best_first()[:2]), ranked


def _places(rows: Ragged) -> NDArray[np.int64]:
    """Each entry's place in its row."""
    return np.arange(len(rows.entries)) - np.repeat(rows.starts[:-1], rows.lengths)


def _unblocked(order: NDArray[np.int32], eligibility: Eligibility, count: int) -> NDArray[np.int32]:
    """The start of `order`, with at least `count` items that are not blocked, if it has so many."""
    blocked, length = eligibility.blocked, count
    while length < len(order):
        start = order[:length]
        if length - np.count_nonzero(blocked[start[start < len(blocked)]]) >= count:
            break
        length *= _DEEPER
    return order[:length]
