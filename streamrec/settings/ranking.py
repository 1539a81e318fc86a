"""What goes into a list."""

from typing import Annotated

from pydantic import Field, field_validator

from streamrec.settings.slots import Slot, SlotRules


class RankingSettings(SlotRules):
    plain_fold_in: bool = False
    """The same as `ranker = "fold_in"`: plain fold-in alone, with trending for users whom the model cannot place."""

    trend_interval_seconds: float = Field(60, gt=0)
    """How often the scheduler publishes a new trend snapshot."""

    republish_per_second: float = Field(200, ge=0)
    """The most users a second whose lists are ranked again because the trend has moved. 0 turns that off."""

    republish_window_seconds: float = Field(7 * 86_400, ge=0, le=1e10)
    """A user who has been away for longer gets a new list only from an event or a retrain."""

    recency_half_life: float | None = Field(None, ge=0.1, le=1_000)
    """In fold-in, an item's weight halves with this many items liked after it. Tuned unless set."""

    recency_floor: float | None = Field(None, ge=0, le=1)
    """The least weight of an item in fold-in; 1 turns recency off. Tuned unless set."""

    trend_half_life_seconds: float | None = Field(None, ge=1, le=1e10)
    """Half-life of the fast trend, which orders the trending list. Tuned unless set."""

    slow_half_life_seconds: float | None = Field(None, ge=1, le=1e11)
    """Half-life of the slow trend and of followers. Tuned unless set."""

    weights: dict[str, Annotated[float, Field(ge=-100, le=100)]] = Field(default_factory=dict)
    """w in the blend Σ w·log(1 + signal/ε), by signal; 0 drops one. The others are tuned, and no network is used."""

    softness: dict[str, Annotated[float, Field(ge=1e-6, le=100)]] = Field(default_factory=dict)
    """ε in the blend, by signal. The others are tuned, and no network is used."""

    fold_in_candidates: int | None = Field(None, ge=0, le=1_000)
    """How many of its own best items fold-in adds to the candidates; with 0 it only scores them. Tuned unless set."""

    @property
    def is_plain(self) -> bool:
        return self.plain_fold_in or self.ranker == "fold_in"

    def slot(self) -> Slot:
        """The slot `default`."""
        rules = {name: getattr(self, name) for name in SlotRules.model_fields}
        return Slot.model_validate(rules | ({"ranker": "fold_in"} if self.is_plain else {}))

    def for_tuning(self) -> RankingSettings:
        """One model serves all slots, so it is tuned without rules."""
        kept = {"list_length": self.list_length, "allow_repeats": bool(self.allow_repeats)}
        return self.model_copy(update=dict(SlotRules.model_validate(kept)) | {"plain_fold_in": self.is_plain})

    @field_validator("weights", "softness")
    @classmethod
    def _of_known_signals(cls, values: dict[str, float]) -> dict[str, float]:
        if values:
            from streamrec.signals.registry import SIGNALS  # here, since it loads numba

            personal = {column.name: signal.personal for signal in SIGNALS for column in signal.columns}
            for name, value in values.items():
                if name not in personal:
                    raise ValueError(f"{name} is not one of the signals {', '.join(personal)}")
                if personal[name] and value < 0:
                    raise ValueError(f"the weight of {name} cannot be negative")
        return values
