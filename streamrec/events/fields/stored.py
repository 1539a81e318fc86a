"""The fields by which an exported event keeps the identity and the skip flag that the log gave it."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from streamrec.events.fields.cells import Cells, flag_text, typed
from streamrec.events.fields.verdicts import Mask, RowStatus

IDENTITY_FIELD, SKIPPED_FIELD = "streamrec_identity", "streamrec_skipped"
IDENTITY_PATTERN = "^x[0-9a-f]{16}$"


class Stored(NamedTuple):
    """What rows say of themselves as events that were once logged."""

    given: Mask  # whether a row has an identity
    identities: NDArray[np.int64]
    skipped: Mask

    def take(self, rows: NDArray[np.intp]) -> Stored:
        return Stored(self.given[rows], self.identities[rows], self.skipped[rows])

    def or_else(self, holds: Callable[[int], bool] | None) -> Callable[[int], bool]:
        """Tells the rows that have an identity, or for which `holds` does."""
        return lambda row: bool(self.given[row] or (holds and holds(row)))

    def fields(self) -> tuple[list[str | None], list[bool]]:
        """Each row's IDENTITY_FIELD and SKIPPED_FIELD."""
        return identity_text(self.identities).set(pl.Series(~self.given), None).to_list(), self.skipped.tolist()


def identity_text(identities: NDArray[np.int64]) -> pl.Series:
    """As `x` and 16 hexadecimal digits. Spreadsheets and JavaScript would round a number of 64 bits."""
    digits = np.frombuffer(identities.astype(">i8").tobytes().hex().encode(), "S16")
    return "x" + pl.Series(digits, dtype=pl.Binary).cast(pl.String)


def read_stored(columns: dict[str, Cells], status: RowStatus) -> Stored | None:
    """None if no row has an identity. Rejects those in which it, or the flag beside it, is malformed."""
    if IDENTITY_FIELD not in columns:
        return None
    text = typed(columns[IDENTITY_FIELD], IDENTITY_FIELD, status).cast(pl.String).fill_null("")
    given = text.str.contains(IDENTITY_PATTERN).to_numpy()
    status.reject(~given & (text != "").to_numpy(), f"{IDENTITY_FIELD} {{}} is not as `export events` wrote it", text)
    if not given.any():
        return None
    identities = np.zeros(len(text), np.int64)
    identities[given] = np.frombuffer(bytes.fromhex(text.filter(given).str.slice(1).str.join().item()), ">i8")

    flags = typed(columns.get(SKIPPED_FIELD), SKIPPED_FIELD, status, flag_text).cast(pl.String).fill_null("")
    words = flags.str.to_lowercase()
    skipped, unskipped = (words.is_in(known).to_numpy() for known in (["true", "1"], ["false", "0", ""]))
    status.reject(given & ~skipped & ~unskipped, f"{SKIPPED_FIELD} {{}} is neither true nor false", flags)
    return Stored(given, identities, given & skipped)
