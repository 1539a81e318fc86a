"""When a stored list has aged enough to be ranked again. Workers and the backtest share this policy."""

import numpy as np
from numpy.typing import NDArray

from streamrec.arrays.jit import kernel, read_only
from streamrec.history.activity import AWAY_AFTER
from streamrec.history.entry import SECOND
from streamrec.ranking.model import Model
from streamrec.settings.ranking import RankingSettings
from streamrec.signals.snapshot import DEFAULT_HALF_LIVES, Trend

BACK_OFF = 8  # a list may age by this fraction of the user's absence, or of the trend's half-life


def due(
    last_active: NDArray[np.int64],
    ranked_at: NDArray[np.int64],
    model: Model | None,
    trend: Trend | None,
    settings: RankingSettings,
) -> NDArray[np.bool_]:
    """Which users to rank again, from their newest event times and the `as_of` of the trends behind their lists."""
    if trend is None or not settings.republish_per_second or (settings.is_plain and model is not None):
        return np.zeros(len(last_active), np.bool_)
    half_life = (model.half_lives if model else DEFAULT_HALF_LIVES).fast
    two_blends = model is not None and model.params.present != model.params.away
    window = int(settings.republish_window_seconds * SECOND)
    times = read_only(last_active, np.int64), read_only(ranked_at, np.int64)
    return _due(*times, trend.as_of, window, int(half_life * SECOND), two_blends)


@kernel
def _due(last_active: NDArray, ranked_at: NDArray, now: int, window: int, half_life: int, two_blends: bool) -> NDArray:
    wanted = np.empty(len(last_active), np.bool_)
    for user in range(len(wanted)):
        absence, left_at = now - last_active[user], last_active[user] + AWAY_AFTER
        aged = ranked_at[user] <= now - max(half_life, absence) // BACK_OFF
        just_left = two_blends & (ranked_at[user] < left_at) & (left_at <= now)
        wanted[user] = (last_active[user] >= now - window) & (aged | just_left)
    return wanted
