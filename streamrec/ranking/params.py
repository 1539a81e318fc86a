"""The ranking values that each retrain tunes, and stores with its model."""

from dataclasses import dataclass, field, replace
from typing import Any, Self

from streamrec.errors import StreamrecError
from streamrec.history.recency import NO_RECENCY, Recency
from streamrec.ranking.blend import Blend
from streamrec.settings.ranking import RankingSettings
from streamrec.signals.als.signal import FOLD_IN
from streamrec.signals.registry import column_names
from streamrec.signals.snapshot import DEFAULT_HALF_LIVES, HalfLives

_DEFAULT_RECENCY = Recency(half_life=4.0, floor=0.1)


@dataclass(frozen=True)
class RankingParams:
    """The defaults serve a log that is too small to tune on."""

    recency: Recency = _DEFAULT_RECENCY
    half_lives: HalfLives = DEFAULT_HALF_LIVES
    present: Blend = field(default_factory=Blend.default)  # for a user in the middle of a visit
    away: Blend = field(default_factory=Blend.default)  # for the list that they will come back to
    fold_in_candidates: int = 30
    attributes: tuple[str, ...] = ()  # the names of those that tell of taste
    timed: bool = True  # False if the log's times are only an order, so that no user is ever away

    @property
    def blends(self) -> tuple[Blend, Blend]:
        return self.present, self.away

    def uses(self, column: str) -> bool:
        """Whether either blend gives this column a weight."""
        return any(blend.weights[column_names().index(column)] for blend in self.blends)

    def without_fold_in(self) -> Self:
        present, away = (_overridden(blend, {FOLD_IN: 0.0}, {}) for blend in self.blends)
        return replace(self, present=present, away=away, fold_in_candidates=0)

    def fixed_by(self, settings: RankingSettings) -> Self:
        """These values, with whatever the settings fix in their place."""
        present, away = (_overridden(blend, settings.weights, settings.softness) for blend in self.blends)
        values = replace(self, present=present, away=away).to_json()
        fixed = self.from_json(values | settings.model_dump(include=set(values), exclude_none=True))
        return replace(fixed, recency=NO_RECENCY) if settings.is_plain else fixed

    def to_json(self) -> dict[str, Any]:
        """Under the names of the settings that fix them, and each blend by column name."""
        return {
            "recency_half_life": self.recency.half_life,
            "recency_floor": self.recency.floor,
            "trend_half_life_seconds": self.half_lives.fast,
            "slow_half_life_seconds": self.half_lives.slow,
            "fold_in_candidates": self.fold_in_candidates,
            "attributes": list(self.attributes),
            "timed": self.timed,
        } | {
            name: {part: dict(zip(column_names(), values, strict=True)) for part, values in blend._asdict().items()}
            for name, blend in (("present", self.present), ("away", self.away))
        }

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> Self:
        """A column that `data` lacks gets no weight. Raises StreamrecError if it weighs one that no signal has."""
        unused = Blend.default()._replace(weights=(0.0,) * len(column_names()))
        return cls(
            Recency(data["recency_half_life"], data["recency_floor"]),
            HalfLives(data["trend_half_life_seconds"], data["slow_half_life_seconds"]),
            _overridden(unused, **data["present"]),
            _overridden(unused, **data["away"]),
            data["fold_in_candidates"],
            tuple(data.get("attributes", ())),
            data.get("timed", True),
        )


def _overridden(blend: Blend, weights: dict[str, float], softness: dict[str, float]) -> Blend:
    names = column_names()
    if unknown := [name for name, weight in weights.items() if weight and name not in names]:
        raise StreamrecError(f"it ranks by the signal {unknown[0]}, which this streamrec does not have")
    return Blend(
        tuple(map(weights.get, names, blend.weights, strict=True)),
        tuple(map(softness.get, names, blend.softness, strict=True)),
    )
