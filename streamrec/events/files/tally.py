"""Counts the outcome of every row of a file that is imported, sent or trained on."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path

import msgspec
import polars as pl

from streamrec.errors import StreamrecError
from streamrec.events.batch import FileChunk
from streamrec.events.fields.verdicts import quoted
from streamrec.events.terms import EMPTY_LIST, IGNORED, NO_ITEM, NO_USER, NO_WEIGHT, Rejection

VALID, REJECTED, IMPORTED_EARLIER = "valid", "rejected", "read before an interruption"
ALIASES, IMPRESSIONS = "aliases", "impressions"
_NAMED_TYPES = 5


class Tally:
    def __init__(self, rejects: Path | None) -> None:
        """Rejected rows go to `rejects` as JSON Lines. The file is made only if there are any."""
        self.outcomes: Counter[str] = Counter()
        self.first_rejections: list[Rejection] = []
        self.warnings: list[str] = []
        self._rejects = rejects
        self._placeholders = 0
        self._unweighted: list[str] = []  # the first few types that had no weight

    @property
    def rejects_file(self) -> Path | None:
        return self._rejects if self.outcomes[REJECTED] else None

    def follow[Chunk: FileChunk](self, chunks: Iterable[Chunk]) -> Iterator[Chunk]:
        for chunk in chunks:
            self.add(chunk)
            yield chunk

    def add(self, chunk: FileChunk) -> None:
        if chunk.rejected:
            self._write_rejects(chunk)
        self.outcomes += chunk.dropped + Counter({REJECTED: len(chunk.rejected)})
        self.outcomes += Counter({ALIASES: len(chunk.aliases), IMPRESSIONS: len(chunk.impressions)})
        self._placeholders += chunk.placeholders
        self.warnings = chunk.warnings
        self.first_rejections += chunk.rejected[: 5 - len(self.first_rejections)]

    def weighted(self, events: pl.DataFrame, types: Collection[str]) -> pl.DataFrame:
        """The events whose type is one of `types`. Counts them as VALID, and the others as dropped."""
        counts = events["type"].is_in(list(types))
        kept, others = events.filter(counts), events["type"].filter(~counts).unique(maintain_order=True)
        self._unweighted = list(dict.fromkeys([*self._unweighted, *others.head(_NAMED_TYPES)]))[:_NAMED_TYPES]
        self.outcomes += Counter({VALID: len(kept), NO_WEIGHT: len(events) - len(kept)})
        return kept

    def drop(self, kind: str, causes: Counter[str]) -> None:
        """Count by these causes some rows that were counted as `kind`."""
        self.outcomes.update(causes)
        self.outcomes[kind] -= causes.total()

    def losses(self) -> str | None:
        """One line on the rows that were lost, if any, with the commonest cause. Ignored rows are not lost."""
        if not (lost := self._lost):
            return None
        [(cause, _)] = lost.most_common(1)
        if cause == REJECTED:
            cause = "line {}: {}".format(*self.first_rejections[0])
        elif cause == NO_WEIGHT:
            cause += f": {', '.join(map(quoted, self._unweighted))}" if self._unweighted else ""
            cause += "; give each type a weight in events.weights, or see types and ignore in a source"
        else:
            cause += f"; see {'user_id' if cause == NO_USER else 'item_id'}, missing and fill_down in a source"
        return f"{lost.total():,} of {self._wanted:,} rows were rejected or skipped ({cause})"

    def require_mostly_usable(self) -> None:
        """When most rows are lost, other than on purpose, the file is probably being read the wrong way."""
        if not self._wanted and self.outcomes[EMPTY_LIST]:
            raise StreamrecError("the list that the source's each names is empty in every row")
        if not self._wanted and self.outcomes[IGNORED]:
            raise StreamrecError(f"every row was {IGNORED}; correct its only or ignore")
        # Guests may well be most of a shop's rows, so an id in `missing` shows no misreading unless all have one.
        lost, usable = self._lost.total(), self._wanted - self._lost.total()
        if lost - self._placeholders > usable or (lost and not usable):
            raise StreamrecError(self.losses())

    @property
    def _wanted(self) -> int:
        return self.outcomes.total() - self.outcomes[IGNORED] - self.outcomes[EMPTY_LIST]

    @property
    def _lost(self) -> Counter[str]:
        return +Counter({cause: self.outcomes[cause] for cause in (REJECTED, NO_USER, NO_ITEM, NO_WEIGHT)})

    def _write_rejects(self, chunk: FileChunk) -> None:
        if self._rejects is None:
            return
        rows = zip(chunk.rejected, chunk.rejected_text, strict=True)
        lines = msgspec.json.Encoder().encode_lines(
            {"line": n, "cause": cause, "row": text} for (n, cause), text in rows
        )
        try:
            with self._rejects.open("ab" if self.outcomes[REJECTED] else "wb") as file:
                file.write(lines)
        except OSError as error:
            raise StreamrecError(
                f"cannot write rejected rows to {self._rejects}: {error.strerror}; use --rejects"
            ) from None
