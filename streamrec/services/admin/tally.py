"""Counts the outcome of every row of a file that is imported or sent."""

from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TypeVar

import msgspec

from streamrec.errors import StreamrecError
from streamrec.events.batch import EMPTY_LIST, IGNORED, NO_ITEM, NO_USER, NO_WEIGHT, FileChunk, Rejection

Chunk = TypeVar("Chunk", bound=FileChunk)

REJECTED, IMPORTED_EARLIER = "rejected", "read before an interruption"


class Tally:
    def __init__(self, rejects: Path | None) -> None:
        """Rejected rows go to `rejects` as JSON Lines. The file is made only if there are any."""
        self.outcomes: Counter[str] = Counter()
        self.first_rejections: list[Rejection] = []
        self._rejects = rejects

    @property
    def rejects_file(self) -> Path | None:
        return self._rejects if self.outcomes[REJECTED] else None

    def follow(self, chunks: Iterable[Chunk]) -> Iterator[Chunk]:
        for chunk in chunks:
            self.add(chunk)
            yield chunk

    def add(self, chunk: FileChunk) -> None:
        if chunk.rejected:
            self._write_rejects(chunk)
        self.outcomes += chunk.dropped + Counter({REJECTED: len(chunk.rejected)})
        self.first_rejections += chunk.rejected[: 5 - len(self.first_rejections)]

    def require_mostly_usable(self) -> None:
        """When most rows are lost, other than on purpose, the file is probably being read the wrong way."""
        total = self.outcomes.total() - self.outcomes[IGNORED]
        if self.outcomes[IGNORED] and not total:
            raise StreamrecError(f"every row was {IGNORED}; correct its only or ignore")
        if self.outcomes[EMPTY_LIST] and not (total := total - self.outcomes[EMPTY_LIST]):
            raise StreamrecError("the list that the source's each names is empty in every row")
        lost = Counter({cause: self.outcomes[cause] for cause in (REJECTED, NO_USER, NO_ITEM, NO_WEIGHT)})
        if 2 * lost.total() > total:
            cause = lost.most_common(1)[0][0]
            if cause == REJECTED:
                cause = "line {}: {}".format(*self.first_rejections[0])
            elif cause == NO_WEIGHT:
                cause += "; give each type a weight in events.weights, or rename it with types in a source"
            else:
                cause += f"; see {'user_id' if cause == NO_USER else 'item_id'}, missing and fill_down in a source"
            raise StreamrecError(f"{lost.total():,} of {total:,} rows were rejected or skipped ({cause})")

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
