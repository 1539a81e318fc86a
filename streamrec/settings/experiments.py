"""Experiments: variants of one slot's rules, and which user gets which."""

import json
import re
from collections.abc import Sequence
from functools import cached_property
from typing import Annotated, Any, Self

import numpy as np
import xxhash
from numpy.typing import NDArray
from pydantic import Field, field_validator, model_validator

from streamrec.settings.section import Section
from streamrec.settings.slots import DEFAULT_SLOT, NAME_PATTERN, Slot, SlotRules

REVENUE = "revenue"
CONTROL = "control"
MOST_VARIANTS = 20


class ExperimentSettings(Section):
    slot: str = DEFAULT_SLOT
    """The slot whose lists vary. A slot has one experiment at a time."""

    variants: dict[str, SlotRules]
    """By name, the slot keys that each variant overrides. From 2 to 20 variants."""

    shares: dict[str, Annotated[float, Field(ge=0, le=1e9)]] = Field(default_factory=dict)
    """By variant, its part of the users, in any unit. Equal unless set."""

    goal: str | None = None
    """`revenue` or an event type. Default: clicks where there are impressions, else positive events."""

    @field_validator("variants")
    @classmethod
    def _named_and_several(cls, variants: dict[str, SlotRules]) -> dict[str, SlotRules]:
        if not 2 <= len(variants) <= MOST_VARIANTS:
            raise ValueError(f"an experiment has 2 to {MOST_VARIANTS} variants; control = {{}} is the slot as it is")
        for name in variants:
            if not re.fullmatch(NAME_PATTERN, name):
                raise ValueError(f"a variant's name is up to 63 letters, digits, - and _, unlike {name!r}")
        return variants

    @field_validator("goal")
    @classmethod
    def _in_lower_case(cls, goal: str | None) -> str | None:
        return goal and goal.lower()

    @model_validator(mode="after")
    def _a_share_for_each_variant(self) -> Self:
        if unknown := self.shares.keys() - self.variants.keys():
            raise ValueError(f"shares names {min(unknown)}, but the variants are {', '.join(self.variants)}")
        if self.shares and (missing := self.variants.keys() - self.shares.keys()):
            raise ValueError(f"shares leaves out the variant {min(missing)}")
        if self.shares and not any(self.shares.values()):
            raise ValueError("every share is 0")
        return self

    def resolved(self, name: str, slot: Slot) -> Experiment:
        """With the rules of `slot` filled into each variant. The order in which variants were written is ignored."""
        names = sorted(self.variants, key=lambda variant: (variant != CONTROL, variant))
        parts = [self.shares.get(variant, 1) for variant in names]
        shares = [round(part / sum(parts), 12) for part in parts]
        overrides = {variant: self.variants[variant].model_dump(mode="json", exclude_unset=True) for variant in names}
        definition = json.dumps([name, self.slot, self.goal, shares, overrides], sort_keys=True)
        return Experiment(
            name=name,
            slot=self.slot,
            goal=self.goal,
            variants=tuple(names),
            shares=tuple(shares),
            rules=tuple(_overridden(slot, self.variants[variant], f"experiments.{name}") for variant in names),
            fingerprint=xxhash.xxh3_64_hexdigest(definition.encode()),
        )


def _overridden(slot: Slot, variant: SlotRules, table: str) -> Slot:
    changes: dict[str, Any] = {key: getattr(variant, key) for key in variant.model_fields_set}
    if "where" in changes:  # the tests of `[ranking]` hold for every list
        changes |= {"where_table": table, "also_where": slot.also_where or (slot.where,)}
    return slot.model_copy(update=changes)


class Experiment(Section):
    """An experiment as it runs. `variants`, `shares` and `rules` run in parallel: `control` first, then by name."""

    name: str
    slot: str
    goal: str | None
    variants: tuple[str, ...]
    shares: tuple[float, ...]  # they sum to 1
    rules: tuple[Slot, ...]
    fingerprint: str  # 16 hex digits, which change with anything in `[experiments.NAME]`

    def assign(self, user_ids: Sequence[str]) -> NDArray[np.intp]:
        """Each user's variant, as an index into `variants`: where the XXH3 hash of `NAME:ID` falls among the shares."""
        prefix, digest = f"{self.name}:".encode(), xxhash.xxh3_64_intdigest
        hashes = np.array([digest(prefix + user.encode()) for user in user_ids], np.uint64)
        return np.searchsorted(self._bounds, (hashes >> np.uint64(11)) / 2**53, side="right")

    def variants_of(self, user_ids: Sequence[str]) -> list[str]:
        """As `assign`, by name."""
        return [self.variants[variant] for variant in self.assign(user_ids).tolist()]

    @cached_property
    def _bounds(self) -> tuple[float, ...]:
        total = np.cumsum(self.shares)
        return tuple(total[:-1] / total[-1])
