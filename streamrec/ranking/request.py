"""What a caller may ask of a list, over HTTP, from the shell and in Python alike."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import BeforeValidator, Field, ValidationError

from streamrec.catalog.catalog import Catalog
from streamrec.errors import BadRequestError, StreamrecError
from streamrec.events.fields.cells import ID_RULE, id_text, is_id
from streamrec.history.entry import STRENGTH_UNIT
from streamrec.history.histories import Events, Histories
from streamrec.ranking.eligibility import Context
from streamrec.ranking.rules import Rules, compiled
from streamrec.settings import Settings
from streamrec.settings.section import Section
from streamrec.settings.slots import MOST_ITEMS, Where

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


class Known(NamedTuple):
    """What a request is answered from, besides the model and the trend."""

    settings: Settings
    catalog: Catalog
    unavailable: NDArray[np.bool_]
    event_types: Sequence[str]
    now: int  # µs


def rules_for(request: Request, keys: Mapping[str, int], known: Known) -> tuple[Rules, Context]:
    """`keys` has those of `request.item_ids` that exist; the others are ignored.

    Raises NotFoundError for an unknown slot, and BadRequestError for a test that no item could pass or fail.
    """
    slot = known.settings.slot(request.slot).narrowed(request.where, request.limit, search=request.only is not None)
    for name, test in request.where.items():
        if not len((column := known.catalog.attribute(name)).keys):
            raise BadRequestError(f"no item has the attribute {name}")
        if (test.min, test.max) != (None, None) and not column.has_numbers:
            raise BadRequestError(f"the attribute {name} is not a number, so it has no min or max")
    in_view, only = keys_of(request.items, keys), None if request.only is None else keys_of(request.only, keys)
    context = Context(known.unavailable, known.now, np.append(in_view, keys_of(request.exclude, keys)), only)
    return compiled(slot, known.catalog, known.event_types, in_view), context


def keys_of(ids: Sequence[str], keys: Mapping[str, int]) -> NDArray[np.int32]:
    return np.array([keys[item] for item in ids if item in keys], np.int32)


def after_clicks(history: Histories, items: NDArray[np.int32], as_of: int) -> Histories:
    """One user's history, as if they had just clicked these items in turn. `as_of` is the trend's."""
    if not len(items):
        return history
    times = max(as_of, int(history.last_active()[0]) + 1) + np.arange(len(items))
    return history.merge(Events.untyped(np.zeros_like(items), items, np.full(len(items), STRENGTH_UNIT), times))
