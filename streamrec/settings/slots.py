"""Slots: the kinds of list, and the rules that each keeps."""

from collections.abc import Iterator
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, ConfigDict, Field, StrictBool, field_validator, model_validator

from streamrec.settings.section import Section

DEFAULT_SLOT = "default"
NAME_PATTERN = r"[A-Za-z0-9_-]{1,63}"  # of a slot, an experiment or a variant
EXPERIMENTS = "experiments"  # their key in `Settings.list_settings`, within the slot `default`
MOST_ITEMS = 500  # in a list
_MOST_VALUES, _MOST_RULES = 10_000, 50


def _listed(value: object) -> object:
    return value if value is None or isinstance(value, list | tuple) else [value]


def _as_table(test: object) -> object:
    return test if isinstance(test, dict | AttributeTest) else {"any": [None] if test is None else test}


Value = StrictBool | int | float | Annotated[str, Field(min_length=0)]  # a constraint also refuses what is not UTF-8
Values = Annotated[Annotated[tuple[Value, ...], Field(max_length=_MOST_VALUES)] | None, BeforeValidator(_listed)]


class AttributeTest(Section):
    """Conditions on one attribute, which must all hold. A bare value, or a list of them, stands for `any`."""

    model_config = ConfigDict(validate_by_name=True, serialize_by_alias=True)

    any: Values = None
    not_: Values = Field(None, alias="not")
    all: Values = None
    min: float | None = None
    max: float | None = None
    same: StrictBool | None = None

    @model_validator(mode="after")
    def _tests_something(self) -> Self:
        if not self.model_dump(exclude_none=True):
            raise ValueError("a test is a value, a list of values, or a table of not, all, min, max and same")
        if self.min is not None and self.max is not None and self.min > self.max:
            raise ValueError("min is above max")
        return self


Where = Annotated[dict[str, Annotated[AttributeTest, BeforeValidator(_as_table)]], Field(max_length=_MOST_RULES)]


class Boost(Section):
    where: Where
    by: float = Field(ge=1e-6, le=1e6)


class Pin(Section):
    model_config = ConfigDict(coerce_numbers_to_str=True)

    item_id: str = Field(pattern=r"^[^\x00]+$")
    position: int = Field(ge=1, le=MOST_ITEMS)


class Reserve(Section):
    where: Where = Field(default_factory=dict)
    newer_than_seconds: float | None = Field(None, gt=0, le=1e9)
    count: int = Field(ge=1, le=MOST_ITEMS)

    @model_validator(mode="after")
    def _selects_something(self) -> Self:
        if not self.where and self.newer_than_seconds is None:
            raise ValueError("a reserve needs where or newer_than_seconds")
        return self


class SlotRules(Section):
    """The keys that `[ranking]` and each `[slots.NAME]` share."""

    list_length: int = Field(20, ge=1, le=MOST_ITEMS)
    """Items in a list."""

    allow_repeats: bool | Literal["only"] = False
    """`false`, `true` or `"only"`: items that the user has had are left out, allowed, or all that there is."""

    consumed_by: Annotated[Annotated[tuple[str, ...], Field(min_length=1)] | None, BeforeValidator(_listed)] = None
    """The event types that make an item had. Default: all."""

    cooldown_seconds: float = Field(0, ge=0, le=1e9)
    """Where repeats are allowed, how long an item is left out after the user last had it."""

    where: Where = Field(default_factory=dict)
    """[Tests of attributes](slots.md#where) that every item must pass."""

    max_per: dict[str, Annotated[int, Field(ge=1, le=MOST_ITEMS)]] = Field(default_factory=dict, max_length=_MOST_RULES)
    """By attribute, the most items in a list that share one of its values."""

    boost: tuple[Boost, ...] = Field((), max_length=_MOST_RULES)
    """Tables of `where` and `by`. Each adds log(`by`) to the score of matching items."""

    pin: tuple[Pin, ...] = ()
    """Tables of `item_id` and `position`, from 1."""

    reserve: tuple[Reserve, ...] = Field((), max_length=_MOST_RULES)
    """Tables of `count`, with `where` or `newer_than_seconds`: places that go to the best such items."""

    max_impressions: int | None = Field(None, ge=1, le=1_000)
    """An item shown to a user this many times since they last responded to it is left out. Off unless set."""

    ranker: Literal["learned", "fold_in", "trending"] = "learned"
    """What orders the list."""

    @field_validator("consumed_by")
    @classmethod
    def _in_lower_case(cls, types: tuple[str, ...] | None) -> tuple[str, ...] | None:
        return types and tuple(kind.lower() for kind in types)

    @field_validator("pin")
    @classmethod
    def _distinct(cls, pins: tuple[Pin, ...]) -> tuple[Pin, ...]:
        if not len(pins) == len({pin.item_id for pin in pins}) == len({pin.position for pin in pins}):
            raise ValueError("two pins have the same item or position")
        return tuple(sorted(pins, key=lambda pin: pin.position))


class SlotSettings(SlotRules):
    push: bool = False
    """Also publish this slot's lists, on `NAMESPACE.recommendations.NAME`."""


class Slot(SlotRules):
    """A slot with all that it inherits, as it is ranked."""

    name: str = DEFAULT_SLOT
    also_where: tuple[Where, ...] = ()  # from `[ranking]`, and from a request
    where_table: str | None = None  # `experiments.NAME`, where a variant has replaced `where`

    def narrowed(self, where: dict[str, Any] | None = None, limit: int | None = None, search: bool = False) -> Slot:
        """For one request. A `search` ranks given items, so it allows repeats, and has no caps, pins or reserves.

        Raises pydantic's ValidationError.
        """
        changes: dict[str, Any] = {"also_where": (*self.also_where, where)} if where else {}
        if limit is not None:
            changes["list_length"] = limit
        if search:
            changes |= {"allow_repeats": True, "cooldown_seconds": 0, "max_per": {}, "pin": (), "reserve": ()}
        return Slot.model_validate(dict(self) | changes) if changes else self

    @property
    def tests(self) -> list[tuple[str, AttributeTest]]:
        """Those that every item must pass, each with its attribute's name."""
        return [test for where in (self.where, *self.also_where) for test in where.items()]

    @property
    def where_by_table(self) -> dict[str, Where]:
        """The same tests, by where they were written: `experiments.NAME`, `slots.NAME`, `ranking` or `request`."""
        own = self.where_table or (None if self.name == DEFAULT_SLOT else f"slots.{self.name}")
        return dict(zip(filter(None, (own, "ranking", "request")), (self.where, *self.also_where), strict=False))

    def all_tests(self) -> Iterator[tuple[str, AttributeTest]]:
        """Those of its boosts and reserves too."""
        yield from self.tests
        for where in [boost.where for boost in self.boost] + [reserve.where for reserve in self.reserve]:
            yield from where.items()

    @property
    def attributes(self) -> set[str]:
        """The names of all that its rules read."""
        return {*self.max_per, *(name for name, _ in self.all_tests())}

    @property
    def oldest_new_item(self) -> float:
        """The greatest age, in seconds, that a reserve takes for new. 0 if none asks."""
        return max((reserve.newer_than_seconds or 0 for reserve in self.reserve), default=0)

    @property
    def reads_clock(self) -> bool:
        return bool(self.oldest_new_item or self.max_impressions or (self.allow_repeats and self.cooldown_seconds))


def stored_experiments(list_settings: dict[str, Any]) -> list[dict[str, Any]]:
    """The experiments in a value of `Settings.list_settings`, as JSON."""
    return list_settings.get(DEFAULT_SLOT, {}).get(EXPERIMENTS, [])


def differing_settings(one: dict[str, Any], other: dict[str, Any]) -> list[str]:
    """The names of the settings in which two values of `Settings.list_settings` differ."""
    names, default = [], (one.get(DEFAULT_SLOT, {}), other.get(DEFAULT_SLOT, {}))
    for slot in sorted(one.keys() | other.keys()):
        if slot not in one or slot not in other:
            names.append(f"slots.{slot}.push")
            continue
        for key in SlotRules.model_fields:
            values = one[slot].get(key), other[slot].get(key)
            if values[0] != values[1] and slot == DEFAULT_SLOT:
                names.append(f"ranking.{key}")
            elif values[0] != values[1] and values != (default[0].get(key), default[1].get(key)):
                names.append(f"slots.{slot}.{key}")
    ours, theirs = ({each["name"]: each["fingerprint"] for each in stored_experiments(s)} for s in (one, other))
    return names + sorted({f"experiments.{name}" for name, _ in ours.items() ^ theirs.items()})
