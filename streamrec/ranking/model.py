"""A model version: all that one retrain learnt, and the bytes that it is stored as."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple, Self
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray

from streamrec.arrays.packing import pack, unpack
from streamrec.history.activity import AWAY_AFTER
from streamrec.history.histories import Events, Histories
from streamrec.ranking.network import Network
from streamrec.ranking.params import RankingParams
from streamrec.signals.als.factors import Factors
from streamrec.signals.als.reference import fold_in_reference
from streamrec.signals.protocol import Signal
from streamrec.signals.registry import SIGNALS
from streamrec.signals.related.baskets import Baskets
from streamrec.signals.related.cosine import Cosines
from streamrec.signals.related.pairs import PAIRS, Pairs
from streamrec.signals.snapshot import Arrays, HalfLives, Trend


def list_kind(allow_repeats: object) -> str:
    """Lists with repeats and lists without each have their own network."""
    return "repeats" if allow_repeats else "new"


class Search(NamedTuple):
    """When α, λ and the slow half-life were last searched for."""

    events: int = 0  # in the log then; 0 for never
    retrains_since: int = 0


@dataclass(frozen=True, eq=False)
class Model:
    factors: Factors
    params: RankingParams = field(default_factory=RankingParams)
    search: Search = field(default_factory=Search)
    fitted: Mapping[str, Arrays] = field(default_factory=dict)  # by signal name, what `Signal.fit` returned; and PAIRS
    networks: Mapping[str, Network] = field(default_factory=dict)  # by `list_kind`, those that paid

    @property
    def half_lives(self) -> HalfLives:
        return self.params.half_lives

    @cached_property
    def signals(self) -> list[Signal]:
        """Those that its blends need."""
        return [s for s in SIGNALS if s.always_proposes or any(self.params.uses(column.name) for column in s.columns)]

    @cached_property
    def priors(self) -> WeakKeyDictionary[Trend, NDArray[np.float32]]:
        """The pipeline's cache of each item's own part of the score, which lasts as long as the snapshot."""
        return WeakKeyDictionary()

    @cached_property
    def by_norm(self) -> NDArray[np.int32]:
        """The model's item keys, roughly by popularity."""
        return self.factors.keys[np.argsort(-np.linalg.norm(self.factors.items, axis=1), kind="stable")]

    @cached_property
    def cosines(self) -> Cosines:
        return Cosines.of(self.factors)

    @property
    def pairs(self) -> Pairs | None:
        """None in a model of a release that did not count them."""
        return Pairs(**self.fitted[PAIRS]) if PAIRS in self.fitted else None

    def with_pairs(self, events: Events) -> Self:
        """With what `together` learns from the log that it was fitted on."""
        return replace(self, fitted={**self.fitted, PAIRS: Pairs.of(Baskets.of(events, AWAY_AFTER))._asdict()})

    def fold_in(self, histories: Histories) -> NDArray[np.float32]:
        """(users, d): the users' factors, weighted by recency."""
        return self.factors.fold_in(histories, self.params.recency.weights(histories))

    def reference_factor(self, entries: NDArray[np.void]) -> NDArray[np.float64]:
        """(d,): one user's row of `fold_in`, by a direct solve in float64."""
        return fold_in_reference(self.factors, entries, self.params.recency.reference_weights(entries))

    def to_bytes(self) -> bytes:
        ranking = json.dumps({"recipe": self.params.to_json(), "search": self.search}, allow_nan=False)
        networks = {kind: network.arrays() for kind, network in self.networks.items()}
        return pack({"ranking": ranking, **self.factors.arrays(), "fitted": self.fitted, "networks": networks})

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        """Raises NewerFormatError; or StreamrecError, LookupError or ValueError for a damaged model."""
        arrays = unpack(data, "model")
        ranking = json.loads(arrays["ranking"].item())
        params, search = RankingParams.from_json(ranking["recipe"]), Search(*ranking["search"])
        networks = {kind: Network.from_arrays(own) for kind, own in arrays.get("networks", {}).items()}
        return cls(Factors.from_arrays(arrays), params, search, arrays.get("fitted", {}), networks)
