"""What goes into a list."""

from typing import Annotated, Any

from pydantic import Field, field_validator

from streamrec.settings.section import Section


class RankingSettings(Section):
    list_length: int = Field(20, ge=1, le=500)
    """Items in a list."""

    allow_repeats: bool = False
    """Let a list hold items that the user has had, except those they dislike."""

    plain_fold_in: bool = False
    """Rank by plain fold-in alone. Trending then serves only users whom the model cannot place, and fills lists."""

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
    """w in the blend Σ w·log(1 + signal/ε), by signal; 0 drops one. Those left out are tuned."""

    softness: dict[str, Annotated[float, Field(ge=1e-6, le=100)]] = Field(default_factory=dict)
    """ε in the blend, by signal. Those left out are tuned."""

    fold_in_candidates: int | None = Field(None, ge=0, le=1_000)
    """How many of its own best items fold-in adds to the candidates; with 0 it only scores them. Tuned unless set."""

    @property
    def of_lists(self) -> dict[str, Any]:
        """The settings that change a list without a retrain."""
        return self.model_dump(include={"list_length", "allow_repeats", "plain_fold_in"})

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
