"""The report's totals: a few rows for each group and day, however many users there are.

Intervals by user need the sum of squares of each user's total over a period, and squares do not add up over days. But
every period ends today. So with T(d) a user's total from day d on, day d's `squares` sum T(d)² - T(d + 1)² over users,
and adding them from any day on gives the sum of T(d)². `products` and the number of users work likewise.
"""

from collections import defaultdict
from dataclasses import dataclass
from datetime import date, timedelta
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamrec.store import outcome_queue, outcome_state, state
from streamrec.store.database import Transaction, cursor
from streamrec.store.outcome_state import DAY, Group
from streamrec.store.user_counts import ACTIVE, CLICKS, DAYS_KEPT, FIRST_TYPE, HITS, LAST_ACTIVE, NAMES, REVENUE

# `products` are those of hits with positive events, and of clicks with impressions.
TOTAL = np.dtype(
    [("group", "i4"), ("day", "i4"), ("figure", "i4"), ("sum", "f8"), ("squares", "f8"), ("products", "f8")]
)

_ADD = """
INSERT INTO report_totals AS old
SELECT * FROM unnest(%b::int4[], %b::int4[], %b::int4[], %b::float8[], %b::float8[], %b::float8[])
ON CONFLICT (group_key, day, figure) DO UPDATE
SET sum = old.sum + excluded.sum, squares = old.squares + excluded.squares, products = old.products + excluded.products
"""
_READ = """
SELECT group_key, greatest(day, %s), figure, sum(sum), sum(squares), sum(products)
FROM report_totals GROUP BY 1, 2, 3 ORDER BY 1, 2, 3
"""
_DECIMALS = 6  # of revenue, past which there is only the error of adding and subtracting floats

type _Figures = dict[int, list[float]]  # by figure: sum, squares and products


class Moments(NamedTuple):
    """Of each user's total over a period."""

    sum: float
    squares: float


@dataclass(frozen=True)
class Summary:
    """One group over a period. `users` had any event or impression in it."""

    users: int
    events: Moments
    positive: Moments
    hits: Moments
    impressions: Moments
    clicks: Moments
    revenue: Moments
    by_type: dict[str, Moments]
    hits_by_positive: float  # the sum over users of that product
    clicks_by_impressions: float


@dataclass(frozen=True)
class Counts:
    """One group's totals."""

    users: int
    events: int
    positive: int
    hits: int
    impressions: int
    clicks: int
    revenue: float
    by_type: dict[str, int]


@dataclass(frozen=True)
class Day(Counts):
    day: date  # UTC


class Totals(NamedTuple):
    """Each mapping holds the groups that have users, in the order of slot, start and variant."""

    since: date | None  # the period's first day; None for all time
    period: dict[Group, Summary]
    whole: dict[Group, Summary]  # over all time
    daily: dict[Group, list[Day]]  # those days of the period, and of the last DAYS_KEPT, that have users
    waiting_seconds: float  # the age of the oldest batch that is not yet counted


def add(tx: Transaction, changes: NDArray[np.void]) -> None:
    """Add TOTAL records, which differ in group, day or figure."""
    if len(changes):
        cursor(tx).execute(_ADD, [changes[name].tolist() for name in TOTAL.names or ()])


def read(tx: Transaction, days: int | None = None) -> Totals:
    """The period is the last `days` days, today included. There are at most DAYS_KEPT; None is all time."""
    today, types = state.clock(tx) // DAY, state.read(tx).event_types
    since = today - days + 1 if days else None
    first_shown = since or today - DAYS_KEPT + 1
    found: dict[int, dict[int, _Figures]] = defaultdict(lambda: defaultdict(dict))
    for key, day, figure, *sums in cursor(tx).execute(_READ, [first_shown - 1]):
        found[key][day][figure] = sums
    groups, ages = outcome_state.groups(tx), outcome_queue.ages(tx)
    totals = Totals(date_of(since) if since else None, {}, {}, {}, ages[0] if ages else 0.0)
    for key in sorted(found, key=lambda key: (groups[key].slot, groups[key].started, groups[key].variant or "")):
        group, shown = groups[key], {day: figures for day, figures in found[key].items() if day >= first_shown}
        if (whole := _summary(list(found[key].values()), types)).users:
            totals.whole[group] = whole
        if (period := _summary(list(shown.values()), types) if since else whole).users:
            totals.period[group] = period
            each_day = (day_of(day, {f: sums[0] for f, sums in shown[day].items()}, types) for day in shown)
            totals.daily[group] = [day for day in each_day if day.users]
    return totals


def date_of(day: int) -> date:
    return date(1970, 1, 1) + timedelta(day)


def day_of(day: int, sums: dict[int, float], types: list[str]) -> Day:
    """From its sums by figure."""
    counts = {name: round(sums.get(figure, 0)) for figure, name in NAMES.items() if figure != REVENUE}
    by_type = {types[figure - FIRST_TYPE]: round(n) for figure, n in sums.items() if figure >= FIRST_TYPE and n}
    revenue = round(sums.get(REVENUE, 0), _DECIMALS) + 0.0
    return Day(round(sums.get(ACTIVE, 0)), **counts, revenue=revenue, by_type=by_type, day=date_of(day))


def _summary(days: list[_Figures], types: list[str]) -> Summary:
    total = np.zeros((FIRST_TYPE + len(types), 3))
    for figures in days:
        total[list(figures)] += list(figures.values())
    moments = [Moments(round(sum_, _DECIMALS) + 0.0, max(squares, 0.0)) for sum_, squares, _ in total.tolist()]
    return Summary(
        users=round(moments[LAST_ACTIVE].sum),
        **{name: moments[figure] for figure, name in NAMES.items()},
        by_type={kind: each for kind, each in zip(types, moments[FIRST_TYPE:], strict=True) if each.sum},
        hits_by_positive=float(total[HITS, 2]),
        clicks_by_impressions=float(total[CLICKS, 2]),
    )
