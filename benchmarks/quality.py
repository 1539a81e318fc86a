"""NDCG@20 against the baselines on the last 20% of three public logs, with default settings.

ARGS="news shop" runs only those logs.
"""

import sys
import time

from benchmarks import data_file, finish
from streamrec.cli.terminal import print_table, progress_bar
from streamrec.evaluation import report
from streamrec.evaluation.backtest import run_backtest
from streamrec.evaluation.scorecard import scorecard
from streamrec.settings import Settings
from streamrec.training.log import load_log

# Times plain fold-in, and times the best baseline.
MUST_REACH = {"listens": (2.3, 1.0), "news": (9.0, 1.0), "shop": (1.3, 1.1)}


def main() -> None:
    settings, figures, missed = Settings(), [], []
    for name in sys.argv[1:] or MUST_REACH:
        started = time.monotonic()
        log = load_log(data_file(name), settings.source(None), settings.events)
        with progress_bar() as progress:
            card = scorecard(run_backtest(log.events, len(log.user_ids), settings, progress))
        print(name, *report.overview(card), sep="\n")
        for table in report.methods(card), report.intervals(card):
            print_table(*table)
        print(report.conclusion(card), f"It took {time.monotonic() - started:.0f} s.\n", flush=True)

        ratios = {"plain fold-in": card["over_plain_fold_in"], "the best baseline": card["over_best_baseline"]}
        figures.append(f"{name} " + " and ".join(f"{ratio['value']:.2f}× {rival}" for rival, ratio in ratios.items()))
        for (rival, ratio), target in zip(ratios.items(), MUST_REACH.get(name, (0, 0)), strict=True):
            if ratio["value"] < target:
                missed.append(f"{name} {target}× {rival}")
    finish("quality", ", ".join(figures), missed)


if __name__ == "__main__":
    main()
