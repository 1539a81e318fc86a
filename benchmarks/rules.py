"""What rules and a second pushed slot cost a worker: the race on groceries, with its catalogue loaded each time."""

import statistics
import sys

from benchmarks import data_file, finish, live
from benchmarks.race import WARM_UP, drain

RULES = {"where": {"department": {"not": ["DRUG GM", "SPIRITS"]}}, "max_per": {"category": 2}}
SETUPS = {
    "no rules": {},
    "where and max_per": {"ranking": RULES},
    "a second slot": {"slots": {"again": {"allow_repeats": "only", "push": True}}},
}
MOST_COST = {"where and max_per": 0.1, "a second slot": 0.35}


def rate(environment, folder, log, settings) -> float:
    """Events a second."""
    start = len(log) - min(200_000, len(log) // 2)
    with live.default_system(environment, folder, scheduler={"retrain_on_growth": 0}, **settings) as system:
        system.cli("migrate")
        system.cli("import", data_file("groceries-items"))
        live.load(system, log[: start - WARM_UP])
        system.spawn("worker")
        seconds, _ = drain(system, log, start)
    system.sql(f"DROP SCHEMA {system.settings.namespace} CASCADE")  # or its vacuum would slow the next run
    return (len(log) - start) / seconds


if __name__ == "__main__":
    log, rounds = live.numbered(data_file("groceries")), int(sys.argv[1]) if sys.argv[1:] else 3
    with live.running_servers() as (environment, folder):
        runs = [{name: rate(environment, folder, log, each) for name, each in SETUPS.items()} for _ in range(rounds)]
    print(*runs, sep="\n")
    rates = {name: statistics.median(run[name] for run in runs) for name in SETUPS}
    costs = {name: 1 - rates[name] / rates["no rules"] for name in MOST_COST}
    finish(
        "rules",
        f"{rates['no rules']:,.0f} events/s; " + ", ".join(f"{name} costs {cost:.0%}" for name, cost in costs.items()),
        [f"{name} within {most:.0%}" for name, most in MOST_COST.items() if costs[name] > most],
    )
