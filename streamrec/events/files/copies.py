"""Numbers the identical rows of a file, however far apart they are, in bounded memory."""

from tempfile import TemporaryFile
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

RUN_LENGTH = 4_000_000


class _Run(NamedTuple):
    identities: NDArray[np.int64]  # sorted
    earliest: int
    latest: int


class CopyCounter:
    """Keeps the identities seen in sorted runs: a few short ones in memory, and the full ones on disk."""

    def __init__(self) -> None:
        self._short: list[_Run] = []
        self._full: list[_Run] = []

    def count(self, identities: NDArray[np.int64], times: NDArray[np.int64]) -> NDArray[np.int64]:
        """Numbers each set of identical rows from 0, going on from where earlier calls left it."""
        copies = np.zeros(len(identities), np.int64)
        if not len(identities):
            return copies
        order = np.argsort(identities)
        run = _Run(identities[order], int(times.min()), int(times.max()))
        positions = np.arange(len(order))
        opens_group = np.concatenate([[True], run.identities[1:] != run.identities[:-1]])
        before = positions - np.maximum.accumulate(np.where(opens_group, positions, 0))
        for earlier in self._full + self._short:
            # Identical rows share a time, so a file in time order needs few lookups.
            if earlier.earliest <= run.latest and run.earliest <= earlier.latest:
                left = np.searchsorted(earlier.identities, run.identities)
                seen = np.flatnonzero(earlier.identities.take(left, mode="clip") == run.identities)
                before[seen] += np.searchsorted(earlier.identities, run.identities[seen], "right") - left[seen]
        copies[order] = before
        self._remember(run)
        return copies

    def _remember(self, run: _Run) -> None:
        while self._short and len(self._short[-1].identities) < 2 * len(run.identities):
            other = self._short.pop()
            merged = np.sort(np.concatenate([other.identities, run.identities]), kind="stable")
            run = _Run(merged, min(other.earliest, run.earliest), max(other.latest, run.latest))
        if len(run.identities) < RUN_LENGTH:
            self._short.append(run)
            return
        with TemporaryFile() as spill:  # the mapping outlives the file's descriptor
            spill.write(run.identities.data)
            spill.flush()
            self._full.append(run._replace(identities=np.memmap(spill, np.int64, "r")))
