"""How fast one worker takes impressions, and how fast the scheduler then counts them.

Users with a history see lists of 20 items, under an experiment. Each impression is a record of its own, and then each
list is one record. The worker's clock runs from the moment that all become readable until it has committed the last.
"""

import argparse
import time

import numpy as np
import polars as pl

from benchmarks import finish, live
from streamrec.services.writing import rollup, user_sums
from streamrec.store import totals
from tests.system import System

LIST_LENGTH, ITEMS, EVENTS_A_USER, MUST_REACH = 20, 10_000, 10, 100_000
SETTINGS = {
    "experiments": {"order": {"variants": {"control": {}, "holdout": {"ranker": "trending"}}}},
    "sources": {"views": {"topic": "views", "each": "items", "item_id": "each:"}},
}


def named(prefix: str, numbers: np.ndarray) -> pl.Series:
    return prefix + pl.Series(numbers).cast(pl.String)


def views(rng: np.random.Generator, count: int, users: int) -> pl.DataFrame:
    """Each shows one user distinct items, within the last hour."""
    items = (rng.integers(ITEMS, size=(count, 1)) + 37 * np.arange(LIST_LENGTH)) % ITEMS
    return pl.DataFrame(
        {
            "type": "impression",
            "user_id": named("user-", rng.integers(users, size=count)),
            "items": named("item-", items.ravel()).reshape((count, LIST_LENGTH)).arr.to_list(),
            "timestamp": pl.Series(time.time_ns() // 1000 - np.arange(count)[::-1] * 10_000).cast(pl.Datetime("us")),
        }
    )


def take(system: System, topic: str, records: pl.DataFrame) -> tuple[float, float]:
    """The seconds that the worker needs for these records, and then those that counting them needs."""
    query = "SELECT coalesce(sum(next_offset), 0) FROM offsets WHERE topic = %s"
    [(before,)] = system.sql(query, topic)
    started = live.reveal(system, live.records(records), topic)
    system.eventually(lambda: system.sql(query, topic)[0][0] >= before + len(records), 600)
    taken = time.time()
    rollup.catch_up(system.deployment)
    return taken - started, time.time() - taken


def main(impressions: int, users: int) -> None:
    rng, lists, figures, missed = np.random.default_rng(0), impressions // LIST_LENGTH, [], []
    history = pl.DataFrame(
        {
            "user_id": named("user-", np.arange(users).repeat(EVENTS_A_USER)),
            "item_id": named("item-", rng.integers(ITEMS, size=users * EVENTS_A_USER)),
            "timestamp": int(time.time()) - rng.integers(86_400, size=users * EVENTS_A_USER),
        }
    )
    user_sums.warm_up()
    with (
        live.running_servers() as (environment, folder),
        live.default_system(environment, folder, **SETTINGS) as system,
    ):
        system.create_topic("views", 1)
        history.write_parquet(folder / "history.parquet")
        system.cli("migrate")
        system.cli("import", "history.parquet")
        system.spawn("worker")
        system.eventually(lambda: live.output_size(system) >= users, 600)
        take(system, "views", views(rng, 100, users))
        live.await_quiet(system)
        one_each = views(rng, lists, users).explode("items").rename({"items": "item_id"})
        for name, topic, records in [
            ("one", system.topics.events, one_each),
            ("20", "views", views(rng, lists, users)),
        ]:
            live.checkpoint(system)
            worker, counting = (lists * LIST_LENGTH / seconds for seconds in take(system, topic, records))
            figures.append(f"{name} a record: {worker:,.0f} a second taken, {counting:,.0f} counted")
            missed += [f"{MUST_REACH:,} with {name} a record"] * (worker < MUST_REACH)
        with system.deployment.database.transaction() as tx:
            counted = sum(summary.impressions.sum for summary in totals.read(tx).whole.values())
        if counted != (sent := (2 * lists + 100) * LIST_LENGTH):
            raise SystemExit(f"{counted:,.0f} impressions were counted, of {sent:,}")
    finish("impressions", "; ".join(figures), missed)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--impressions", type=int, default=1_000_000)
    parser.add_argument("--users", type=int, default=50_000)
    main(**vars(parser.parse_args()))
