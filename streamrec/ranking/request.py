"""What a caller may ask of a list, over HTTP, from the shell and in Python alike."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Annotated, Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import BeforeValidator, Field, ValidationError

from streamrec.arrays.ragged import Ragged
from streamrec.catalog.catalog import Catalog
from streamrec.errors import BadRequestError, StreamrecError
from streamrec.events.fields.cells import ID_RULE, id_text, is_id
from streamrec.history.entry import STRENGTH_UNIT
from streamrec.history.histories import Events, Histories
from streamrec.ranking.eligibility import Context
from streamrec.ranking.rules import Rules, compiled
from streamrec.settings import Settings
from streamrec.settings.section import Section
from streamrec.settings.slots import MOST_ITEMS, Slot, Where

MOST_IDS = 1_000  # in each of `items`, `exclude` and `only`


def _as_id(given: object) -> str:
    try:
        text = id_text(given, "an id")
    except StreamrecError as error:
        raise ValueError(str(error)) from None
    if not text or not is_id(text):
        raise ValueError(f"an id is {ID_RULE}")
    return text


GivenId = Annotated[str, BeforeValidator(_as_id)]
Ids = Annotated[tuple[GivenId, ...], Field(max_length=MOST_IDS)]


class Request(Section):
    slot: str | None = None
    """The kind of list. Default: the one that `[ranking]` describes."""

    items: Ids = ()
    """What the visitor has in view or in the basket, oldest first. They shape the list, and are not in it."""

    where: Where = Field(default_factory=dict)
    """Tests of attributes, besides the slot's."""

    exclude: Ids = ()
    """Items to leave out."""

    only: Ids | None = None
    """Rank just these items. Repeats are then allowed, and caps, pins and reserves do not apply."""

    limit: int | None = Field(None, ge=1, le=MOST_ITEMS)
    """The list's length. Default: the slot's."""

    @classmethod
    def of(cls, **arguments: Any) -> Self:
        """Arguments that are None take their defaults. Raises BadRequestError."""
        try:
            return cls.model_validate({name: value for name, value in arguments.items() if value is not None})
        except ValidationError as invalid:
            first = invalid.errors()[0]
            place = ".".join(map(str, first["loc"][:2]))
            raise BadRequestError(f"bad {place}: {first['msg'].removeprefix('Value error, ')}") from None

    def about(self, item_id: str) -> Self:
        """For this item's page, where it is in view."""
        return self.model_copy(update={"items": (*self.items, item_id)})

    @property
    def item_ids(self) -> list[str]:
        """All that it names."""
        return [*self.items, *self.exclude, *(self.only or ())]

    @property
    def kind(self) -> Hashable:
        """Equal for requests that differ at most in `items` and `exclude`, and so can be ranked together."""
        return self.slot, self.limit, self.only, repr(self.where)


class Known(NamedTuple):
    """What a request is answered from, besides the model and the trend."""

    settings: Settings
    catalog: Catalog
    unavailable: NDArray[np.bool_]
    event_types: Sequence[str]
    now: int  # µs


def rules_for(
    requests: Sequence[Request], keys: Mapping[str, int], known: Known, variant: Slot | None = None
) -> tuple[Rules, Context]:
    """For requests of one `kind`, one for each user. A test of `same` compares with the first one's items.

    `keys` has those of their `item_ids` that exist; the others are ignored. `variant` stands in for their slot.
    Raises NotFoundError for an unknown slot, and BadRequestError for a test that no item could pass or fail.
    """
    request = requests[0]
    slot = variant or known.settings.slot(request.slot)
    slot = slot.narrowed(request.where, request.limit, search=request.only is not None)
    for name, test in request.where.items():
        if not len((column := known.catalog.attribute(name)).keys):
            raise BadRequestError(f"no item has the attribute {name}")
        if (test.min, test.max) != (None, None) and not column.has_numbers:
            raise BadRequestError(f"the attribute {name} is not a number, so it has no min or max")
    only, exclude = None if request.only is None else keys_of(request.only, keys), None
    if any(each.items or each.exclude for each in requests):
        exclude = _rows_of([each.items + each.exclude for each in requests], keys)
    rules = compiled(slot, known.catalog, known.event_types, keys_of(request.items, keys))
    return rules, Context(known.unavailable, known.now, exclude, only)


def keys_of(ids: Sequence[str], keys: Mapping[str, int]) -> NDArray[np.int32]:
    return np.array([keys[item] for item in ids if item in keys], np.int32)


def _rows_of(rows: Sequence[Sequence[str]], keys: Mapping[str, int]) -> Ragged:
    found = [keys_of(ids, keys) for ids in rows]
    return Ragged.from_lengths(list(map(len, found)), np.concatenate(found))


def after_clicks(
    histories: Histories, items: Sequence[Sequence[str]], keys: Mapping[str, int], as_of: int
) -> Histories:
    """As if each user had just clicked, in turn, those of their `items` that have keys. `as_of` is the trend's."""
    if not any(items):
        return histories
    clicked = _rows_of(items, keys)
    user = np.repeat(np.arange(len(clicked), dtype=np.int32), clicked.lengths)
    times = (np.maximum(as_of, histories.last_active() + 1) - clicked.starts[:-1])[user] + np.arange(len(user))
    return histories.merge(Events.untyped(user, clicked.entries, np.full(len(user), STRENGTH_UNIT), times))
