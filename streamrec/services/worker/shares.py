"""Which users a worker refreshes. The consumer group decides, so a share moves with its partitions."""

from collections.abc import Collection, Sequence
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from streamrec.broker.topics import Topic
from streamrec.positions import Partition

BLOCK = 1_024  # keys. Events wait while one is scanned


class Share(NamedTuple):
    """The same stretch of every block of users' keys, as fractions. Each stretch is one range of the index."""

    start: float = 0
    stop: float = 1

    @classmethod
    def of(cls, assigned: Sequence[Partition], event_topics: Collection[Topic]) -> Self:
        """As much as the worker has of any of these topics. One topic's readers together thus cover all users."""
        counts = {topic.name: len(topic.partitions) for topic in event_topics}
        if not counts:  # nobody has a partition
            return cls()
        own = [(each.partition, counts[each.topic]) for each in assigned if each.topic in counts]
        start = min((number / count for number, count in own), default=0)
        return cls(start, max(((number + 1) / count for number, count in own), default=0))

    def keys_in(self, block: int) -> range:
        return range(block * BLOCK + int(self.start * BLOCK), block * BLOCK + int(self.stop * BLOCK))

    def others(self, keys: NDArray[np.int64]) -> NDArray[np.int64]:
        """Those of these keys that are not in the share."""
        own, places = self.keys_in(0), keys % BLOCK
        return keys[(places < own.start) | (places >= own.stop)]
