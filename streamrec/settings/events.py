"""How events count."""

from typing import Annotated

from pydantic import Field, field_validator

from streamrec.settings.section import Section
from streamrec.settings.sources import Texts

DEFAULT_WEIGHTS = {"click": 1.0, "listen": 1.0, "like": 3.0, "purchase": 5.0, "dislike": -5.0, "hide": 0.0}
ALIAS, IMPRESSION = "alias", "impression"
DEFAULT_MISSING = ("undefined", "null", "NaN", "(not set)", "[object Object]")


class EventSettings(Section):
    weights: dict[str, Annotated[float, Field(ge=-100, le=100)]] = DEFAULT_WEIGHTS
    """Strength of one event of each type, added to the defaults; negative is a dislike. `rebuild` adopts changes."""

    ignore_types: tuple[str, ...] = ()
    """Types to drop although they have a default weight, or are `alias` or `impression`."""

    missing: Texts = DEFAULT_MISSING
    """Ids that stand for no user or no item, in exact case. In CSV, the default also has `NA` and `N/A`."""

    max_bytes: int = Field(256 * 1024, ge=1024)
    """A larger record becomes a dead letter."""

    max_items_per_user: int = Field(20_000, ge=1)
    """A user with more distinct items is a bot: still logged, served trending lists, and left out of training."""

    max_devices_per_user: int = Field(1_000, ge=1, le=10_000)
    """An alias that would give an account more devices is dropped."""

    retention_days: float | None = Field(None, gt=0, le=36_500)
    """Events older than this by the wall clock are deleted for good, and dropped on arrival. Unset, all are kept."""

    @field_validator("weights")
    @classmethod
    def _add_defaults(cls, weights: dict[str, float]) -> dict[str, float]:
        return DEFAULT_WEIGHTS | {kind.lower(): weight for kind, weight in weights.items()}

    def oldest_kept(self, now: int) -> int:
        """The earliest event time that has not expired at `now`, both in µs."""
        return -(2**63) if self.retention_days is None else now - round(self.retention_days * 86_400_000_000)

    @property
    def counted_weights(self) -> dict[str, float]:
        ignored = {kind.lower() for kind in self.ignore_types}
        return {kind: weight for kind, weight in self.weights.items() if kind not in ignored}

    @property
    def unlogged_types(self) -> frozenset[str]:
        """The types that are not events of the log. One that is given a weight is an event like any other."""
        return frozenset({ALIAS, IMPRESSION} - {*self.weights, *map(str.lower, self.ignore_types)})
