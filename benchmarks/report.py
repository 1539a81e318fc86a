"""How long the report takes on 100 million impressions' worth of counts.

Each user sees a list of 20 on five of the last 92 days, in one of three slots with three variants each, and has some
events. Their counts are stored as the scheduler would store them, without sending the impressions themselves.
"""

import argparse
import time

import numpy as np

from benchmarks import finish, live
from streamrec.services.queries.report import read_report
from streamrec.services.writing import user_sums
from streamrec.store import outcome_state, state, totals, user_counts
from streamrec.store.database import Transaction
from streamrec.store.impressions import Held
from streamrec.store.outcome_state import DAY, Group

VISITS, LIST_LENGTH, USERS_AT_ONCE, MOST_SECONDS = 5, 20, 20_000, 1
SLOTS, VARIANTS = (
    ("default", "deals", "again"),
    {"control": {}, "short": {"list_length": 5}, "long": {"list_length": 30}},
)
SETTINGS = {
    "slots": {slot: {} for slot in SLOTS[1:]},
    "experiments": {f"in-{slot}": {"slot": slot, "variants": VARIANTS} for slot in SLOTS},
}


def store_users(tx: Transaction, rng: np.random.Generator, numbers: range, groups: np.ndarray) -> None:
    """`groups` is (slots, variants) of keys."""
    user, now = np.arange(len(numbers)).repeat(VISITS), state.clock(tx)
    group = groups[rng.integers(len(SLOTS), size=len(user)), user % len(VARIANTS)]
    day = now - rng.integers(user_counts.DAYS_KEPT, size=len(user)) * DAY
    events = rng.poisson(2, len(user))
    purchases = rng.binomial(events, 0.1)
    values = {
        user_counts.IMPRESSIONS: LIST_LENGTH,
        user_counts.CLICKS: rng.binomial(events, 0.3),
        user_counts.HITS: rng.binomial(events, 0.3),
        user_counts.EVENTS: events,
        user_counts.POSITIVE: events,
        user_counts.REVENUE: purchases * rng.lognormal(3, 1, len(user)),
        user_counts.FIRST_TYPE: events - purchases,
        user_counts.FIRST_TYPE + 1: purchases,
    }
    cells = Held.joined(*(user_sums.cells_of(user, group, day, figure, value) for figure, value in values.items()))
    rows = user_sums.summed(cells, now // DAY).rows(len(numbers))
    user_counts.save(tx, [f"user-{number}" for number in numbers], rows)
    totals.add(tx, user_sums.change_in_totals(user_sums.NO_CELLS, rows))


def main(users: int) -> None:
    rng, seconds = np.random.default_rng(0), []
    with (
        live.running_servers() as (environment, folder),
        live.default_system(environment, folder, **SETTINGS) as system,
    ):
        system.deployment.migrate()
        with system.deployment.database.long_transaction() as tx:
            state.set_list_settings(tx, system.settings.list_settings)
            starts = state.read(tx).experiment_starts
            named = [[Group(slot, f"in-{slot}", variant, starts[slot]) for variant in VARIANTS] for slot in SLOTS]
            groups = np.array([[outcome_state.add_group(tx, group) for group in row] for row in named])
        for first in range(0, users, USERS_AT_ONCE):
            with system.deployment.database.long_transaction() as tx:
                store_users(tx, rng, range(first, min(users, first + USERS_AT_ONCE)), groups)
        for days in (None, 1, 7, 30, 92):
            started = time.perf_counter()
            read_report(system.deployment, days)
            seconds.append(time.perf_counter() - started)
        started = time.perf_counter()
        shown = sum(row["impressions"] for row in system.cli_json("report")["rows"])
        command = time.perf_counter() - started
    if shown != users * VISITS * LIST_LENGTH:
        raise SystemExit(f"the report shows {shown:,} impressions")
    figures = f"at most {max(seconds) * 1000:.0f} ms on {shown:,} impressions; the command takes {command:.1f} s"
    finish("report", figures, [f"{MOST_SECONDS} s"] * (max(seconds) >= MOST_SECONDS))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--users", type=int, default=1_000_000, help="each has 100 impressions")
    main(parser.parse_args().users)
