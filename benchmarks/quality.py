"""NDCG@20 against the baselines and the last release on the last 20% of five public logs, with default settings.

ARGS="news shop-repeats" runs only those cases.
"""

import sys
import time
from typing import Any, NamedTuple

from benchmarks import data_file, finish
from streamrec.cli.item_files import read_catalog
from streamrec.cli.terminal import print_table, progress_bar
from streamrec.evaluation import report
from streamrec.evaluation.backtest import run_backtest
from streamrec.evaluation.past_catalog import PastCatalog
from streamrec.evaluation.retrains import OURS
from streamrec.evaluation.scorecard import scorecard
from streamrec.settings import Settings
from streamrec.settings.ranking import RankingSettings
from streamrec.training.log import load_log


class Case(NamedTuple):
    """A backtest, and the multiples of others' NDCG that it must reach. 0 asks for nothing."""

    log: str
    release: float = 0  # the last release's NDCG@20
    times_release: float = 0
    times_best_baseline: float = 0
    catalogue: bool = False
    repeats: bool = False


CASES = {
    "listens": Case("listens", 0.3179, 1.04),
    "news": Case("news", 0.3840, 1.04),
    "tracks": Case("tracks", 0.1140, 1.10, catalogue=True),
    "shop": Case("shop", 0.0420, 1, 1, catalogue=True),
    "groceries": Case("groceries", 0.01136, 1, 1, catalogue=True),
    "shop-repeats": Case("shop", 0.0611, 1.15, catalogue=True, repeats=True),
    "groceries-repeats": Case("groceries", times_best_baseline=1.03, catalogue=True, repeats=True),
}
COLUMNS = "case", "NDCG@20", "× release", "best baseline", "its NDCG", "× it", "coverage", "new", "rare", "seconds"


def judged(case: Case) -> dict[str, Any]:
    settings = Settings(ranking=RankingSettings(allow_repeats=case.repeats))
    log = load_log(data_file(case.log), settings.source(None), settings.events)
    items = read_catalog(data_file(f"{case.log}-items") if case.catalogue else None, None, settings)
    past = PastCatalog.of(log, list(settings.events.counted_weights), settings.slot(), items)
    with progress_bar() as progress:
        return scorecard(run_backtest(log.events, len(log.user_ids), settings, progress, past=past))


def shortfalls(case: Case, card: dict[str, Any]) -> list[str]:
    missed, ndcg = [], card["methods"][OURS]["ndcg"]["value"]
    if ndcg < case.times_release * case.release:
        missed.append(f"{case.times_release}× the release")
    if card["over_best_baseline"]["value"] < case.times_best_baseline:
        missed.append(f"{case.times_best_baseline}× the best baseline")
    return missed


def row(case: Case, card: dict[str, Any]) -> list[str]:
    ours, best = card["methods"][OURS], card["best_baseline"]
    return [
        f"{ours['ndcg']['value']:.4f}",
        f"{ours['ndcg']['value'] / case.release:.3f}" if case.release else "–",
        best,
        f"{card['methods'][best]['ndcg']['value']:.4f}",
        f"{card['over_best_baseline']['value']:.3f}",
        f"{ours['coverage']['value']:.3f}",
        f"{ours['new_share']:.1%}",
        f"{ours['rare_share']:.1%}",
    ]


def main() -> None:
    names, rows, figures, missed = sys.argv[1:] or list(CASES), [], [], []
    if unknown := [name for name in names if name not in CASES]:
        sys.exit(f"there is no case {unknown[0]}; the cases are {', '.join(CASES)}")
    for name in names:
        case, started = CASES[name], time.monotonic()
        card = judged(case)
        print(name, *report.overview(card), sep="\n")
        for table in report.methods(card), report.intervals(card):
            print_table(*table)
        print(report.new_and_rare(card), report.conclusion(card), "", sep="\n", flush=True)

        rows.append([name, *row(case, card), f"{time.monotonic() - started:.0f}"])
        figures.append(f"{name} {card['over_best_baseline']['value']:.2f}× the best baseline")
        missed += [f"{name} {target}" for target in shortfalls(case, card)]
    print_table(COLUMNS, rows)
    finish("quality", ", ".join(figures), missed)


if __name__ == "__main__":
    main()
