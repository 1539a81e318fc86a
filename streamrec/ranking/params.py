"""The ranking values that each retrain tunes, stored with its model."""

from typing import Any, NamedTuple, Self

from streamrec.history.recency import NO_RECENCY, Recency
from streamrec.ranking.blend import FOLD_IN, SIGNALS, Blend
from streamrec.settings.ranking import RankingSettings
from streamrec.signals.snapshot import DEFAULT_HALF_LIVES, HalfLives
from streamrec.signals.trend.counts import SECOND

AWAY_AFTER = 30 * 60 * SECOND  # without an event, after which a user's visit is taken to be over

_DEFAULT_BLEND = Blend(weights=(2.0, 1.0, 0.3, 0.0, 0.0, 0.6), softness=(0.2, 0.02, 0.05, 0.05, 0.05, 0.05))


class RankingParams(NamedTuple):
    """The defaults serve a log that is too small to tune on."""

    recency: Recency = Recency(half_life=4.0, floor=0.1)
    half_lives: HalfLives = DEFAULT_HALF_LIVES
    present: Blend = _DEFAULT_BLEND  # for a user in the middle of a visit
    away: Blend = _DEFAULT_BLEND  # for the list that they will come back to
    fold_in_candidates: int = 30

    @property
    def blends(self) -> tuple[Blend, Blend]:
        return self.present, self.away

    def uses(self, signal: int) -> bool:
        return any(blend.weights[signal] for blend in self.blends)

    def without_fold_in(self) -> Self:
        present, away = (blend._replace(weights=(0.0, *blend.weights[FOLD_IN + 1 :])) for blend in self.blends)
        return self._replace(present=present, away=away, fold_in_candidates=0)

    def fixed_by(self, settings: RankingSettings) -> "RankingParams":
        """This recipe, with whatever the settings fix in place of its own values."""
        recency = Recency(
            _either(settings.recency_half_life, self.recency.half_life),
            _either(settings.recency_floor, self.recency.floor),
        )
        half_lives = HalfLives(
            _either(settings.trend_half_life_seconds, self.half_lives.fast),
            _either(settings.slow_half_life_seconds, self.half_lives.slow),
        )
        present, away = (
            Blend(
                tuple(map(settings.weights.get, SIGNALS, blend.weights)),
                tuple(map(settings.softness.get, SIGNALS, blend.softness)),
            )
            for blend in self.blends
        )
        candidates = _either(settings.fold_in_candidates, self.fold_in_candidates)
        return RankingParams(NO_RECENCY if settings.plain_fold_in else recency, half_lives, present, away, candidates)

    def to_json(self) -> dict[str, Any]:
        return {
            "recency_half_life": self.recency.half_life,
            "recency_floor": self.recency.floor,
            "trend_half_life_seconds": self.half_lives.fast,
            "slow_half_life_seconds": self.half_lives.slow,
            "fold_in_candidates": self.fold_in_candidates,
        } | {
            name: {part: dict(zip(SIGNALS, values, strict=True)) for part, values in blend._asdict().items()}
            for name, blend in (("present", self.present), ("away", self.away))
        }

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> Self:
        present, away = (
            Blend(*(tuple(data[name][part][signal] for signal in SIGNALS) for part in Blend._fields))
            for name in ("present", "away")
        )
        return cls(
            Recency(data["recency_half_life"], data["recency_floor"]),
            HalfLives(data["trend_half_life_seconds"], data["slow_half_life_seconds"]),
            present,
            away,
            data["fold_in_candidates"],
        )


def _either(fixed: Any, tuned: Any) -> Any:
    return tuned if fixed is None else fixed
