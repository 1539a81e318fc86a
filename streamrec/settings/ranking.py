"""What goes into a list."""

from pydantic import Field

from streamrec.settings.section import Section


class RankingSettings(Section):
    list_length: int = Field(20, ge=1, le=500)
    """Items in a list."""

    allow_repeats: bool = False
    """Let a list hold items that the user has had."""

    trend_interval_seconds: float = Field(60, gt=0)
    """How often the scheduler publishes a new trend snapshot."""
