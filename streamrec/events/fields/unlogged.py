"""The fields of aliases and impressions, which arrive among events but never enter the log."""

from collections.abc import Callable, Collection
from typing import NamedTuple

import polars as pl

from streamrec.events.fields.cells import read_text
from streamrec.events.fields.mapping import Table, field_cells, missing_field, read_ids
from streamrec.events.fields.verdicts import Mask, RowStatus
from streamrec.events.terms import NO_USER
from streamrec.settings.events import ALIAS, IMPRESSION
from streamrec.settings.slots import DEFAULT_SLOT
from streamrec.settings.sources import Source


class Unlogged(NamedTuple):
    """For each row of a table."""

    is_alias: Mask
    is_impression: Mask
    fields: pl.DataFrame  # previous_id, which only aliases have; slot, which only impressions have; variant


def read_unlogged(
    table: Table,
    source: Source,
    types: pl.Series,
    wanted: Collection[str],
    missing: list[str],
    is_sent: Callable[[int], bool] | None,
) -> Unlogged:
    """Reads the rows whose type is one of `wanted`. In other rows these fields may hold anything."""
    is_alias, is_impression = ((types == kind).to_numpy() & (kind in wanted) for kind in (ALIAS, IMPRESSION))
    status, own = table.status, RowStatus(len(types))
    previous = slot = variant = pl.repeat(None, len(types), dtype=pl.String, eager=True)
    if is_alias.any():
        own.valid = is_alias.copy()
        _, previous, empty, placeholder = read_ids(table._replace(status=own), source, "previous_id", missing, is_sent)
        status.drop_placeholders(own.valid & empty & placeholder, NO_USER)
        own.reject(empty, missing_field(source, "previous_id"))
    if is_impression.any():
        own.valid = is_impression.copy()
        slot, variant = (read_text(field_cells(table, source, name), name, own)[0] for name in ("slot", "variant"))
    for row, reason in own.rejected:
        status.reject_row(row, reason)
    fields = pl.select(
        previous_id=_only(is_alias, pl.lit(previous)),
        slot=_only(is_impression, pl.lit(slot).replace("", None).fill_null(DEFAULT_SLOT)),
        variant=_only(is_impression, pl.lit(variant).replace("", None)),
    )
    return Unlogged(is_alias, is_impression, fields)


def _only(rows: Mask, cells: pl.Expr) -> pl.Expr:
    return pl.when(pl.Series(rows)).then(cells)
