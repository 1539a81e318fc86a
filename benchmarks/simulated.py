"""Large seeded logs of a chosen shape."""

import numpy as np
import polars as pl

SHAPES = ("skewed", "flat", "long", "hot")
_START_MICROSECONDS, _DAYS, _TASTES = 1_700_000_000_000_000, 30, 100


def simulated_events(count: int, shape: str = "skewed", seed: int = 7) -> pl.DataFrame:
    """30 events a user and 150 an item, in visits of five clicks within one of the user's three tastes.

    flat: all items are equally popular. long: 1,000 events a user. hot: one user makes a fifth of all events.
    """
    rng, visits = np.random.default_rng(seed), count // 5
    users, per_taste = max(10, count // (1000 if shape == "long" else 30)), max(2, count // 150 // _TASTES)
    user = (users * rng.random(visits) ** 1.5).astype(np.int32)
    if shape == "hot":
        user[rng.random(visits) < 0.2] = 0
    taste = rng.integers(_TASTES, size=(users, 3))[user, rng.choice(3, visits, p=[0.6, 0.3, 0.1])].repeat(5)
    spread = rng.random(len(taste))
    rank = (per_taste * (spread if shape == "flat" else spread**4)).astype(np.int32)
    time = _START_MICROSECONDS + np.linspace(0, _DAYS * 86_400e6, len(taste)).astype(np.int64)
    return pl.DataFrame({"user_id": user.repeat(5), "item_id": rank * _TASTES + taste, "timestamp": time}).with_columns(
        pl.col("user_id", "item_id").cast(pl.String), pl.col("timestamp").cast(pl.Datetime("us", "UTC"))
    )
